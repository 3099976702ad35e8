// A module with one command, SAMPLE.PING. The first word of a context finds the server's functions by name.
static int (*reply)(void *, const char *);

static int ping(void *ctx, void *argv, int argc) { return reply(ctx, "from a module"); }

int RedisModule_OnLoad(void *ctx, void *argv, int argc) {
	int (*find)(const char *, void *) = *(void **)ctx;
	void (*name)(void *, const char *, int, int);
	int (*create)(void *, const char *, void *, const char *, int, int, int);
	find("RedisModule_SetModuleAttribs", &name);
	find("RedisModule_CreateCommand", &create);
	find("RedisModule_ReplyWithSimpleString", &reply);
	name(ctx, "sample", 1, 1);
	return create(ctx, "sample.ping", ping, "", 0, 0, 0);
}
