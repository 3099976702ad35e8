// Stands in for the modules of the Redis 8 image. Each command declares its keys as the real one does in some 8.x
// release, and like it opens the others on whichever node it runs. It answers with their strings.
static int (*array)(void *, long);
static int (*null)(void *);
static int (*bytes)(void *, const char *, unsigned long);
static void *(*open_key)(void *, void *, int);
static char *(*contents)(void *, unsigned long *, int);
static void (*close_key)(void *);

static int values(void *ctx, void **argv, int first, int end) {
	array(ctx, end - first);
	for (int i = first; i < end; i++) {
		void *key = open_key(ctx, argv[i], 1);
		if (!key) {
			null(ctx);
			continue;
		}
		unsigned long length;
		char *value = contents(key, &length, 1);
		bytes(ctx, value, length);
		close_key(key);
	}
	return 0;
}

// The path is the last argument, and comes back in place of the values unless it is $.
static const char *(*text)(void *, unsigned long *);
static int mget(void *ctx, void **argv, int argc) {
	unsigned long length;
	const char *path = text(argv[argc - 1], &length);
	return *path == '$' ? values(ctx, argv, 1, argc - 1) : bytes(ctx, path, length);
}
static int merge(void *ctx, void **argv, int argc) { return values(ctx, argv, argc < 3 ? argc : 3, argc); }
static int all(void *ctx, void **argv, int argc) { return values(ctx, argv, 1, argc); }

int RedisModule_OnLoad(void *ctx, void *argv, int argc) {
	int (*find)(const char *, void *) = *(void **)ctx;
	void (*name)(void *, const char *, int, int);
	int (*create)(void *, const char *, void *, const char *, int, int, int);
	find("RedisModule_SetModuleAttribs", &name);
	find("RedisModule_CreateCommand", &create);
	find("RedisModule_ReplyWithArray", &array);
	find("RedisModule_ReplyWithNull", &null);
	find("RedisModule_ReplyWithStringBuffer", &bytes);
	find("RedisModule_OpenKey", &open_key);
	find("RedisModule_StringDMA", &contents);
	find("RedisModule_CloseKey", &close_key);
	find("RedisModule_StringPtrLen", &text);
	name(ctx, "bundled", 1, 1);
	return create(ctx, "json.mget", mget, "readonly", 1, 1, 1) ||
		create(ctx, "cms.merge", merge, "write", 1, 1, 1) ||
		create(ctx, "tdigest.merge", merge, "write", 1, 1, 1) ||
		create(ctx, "ts.createrule", all, "write", 1, 1, 1) ||
		create(ctx, "ts.deleterule", all, "write", 1, 1, 1) ||
		create(ctx, "ts.read", all, "readonly", 1, 1, 1) ||
		create(ctx, "ts.mget", all, "readonly", 0, 0, -1) ||
		create(ctx, "ft.search", all, "readonly", 0, 0, 0);
}
