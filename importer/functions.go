package importer

import (
	"context"
	"fmt"
	"maps"
)

// libraries gives the code of each function library that a node has, by name.
func (s *server) libraries(ctx context.Context, addr string) (map[string]string, error) {
	list, err := s.node(addr, 0).Do(ctx, "FUNCTION", "LIST", "WITHCODE").Slice()
	if err != nil && !isUnknownCommand(err) { // before Redis 7.0 there are none
		return nil, s.wrap(err)
	}
	libraries := map[string]string{}
	for _, library := range list {
		libraries[field(library, "library_name")] = field(library, "library_code")
	}
	return libraries, nil
}

// field reads one value of a map, which RESP2 flattens into an array.
func field(reply any, name string) string {
	pairs, _ := reply.([]any)
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i] == name {
			return fmt.Sprint(pairs[i+1])
		}
	}
	return ""
}

// sourceLibraries asks every primary, since a cluster's nodes do not share their functions.
func (r *run) sourceLibraries(ctx context.Context) (map[string]string, error) {
	source, err := r.source.observe(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]string{}
	for _, addr := range source.primaries {
		libraries, err := r.source.libraries(ctx, addr)
		if err != nil {
			return nil, err
		}
		for name, code := range libraries {
			// While a new version is loaded node by node, this passes with time.
			if other, ok := all[name]; ok && other != code {
				return nil, r.source.wrap(fmt.Errorf("its primaries have different code for the function library %q; load one version on all", name))
			}
			all[name] = code
		}
	}
	return all, nil
}

// copyFunctions deletes only libraries that this run has copied, and so leaves the target's own.
func (r *run) copyFunctions(ctx context.Context) error {
	return r.retry(ctx, func() error {
		libraries, err := r.sourceLibraries(ctx)
		if err != nil || maps.Equal(libraries, r.libraries) {
			return err
		}
		target, err := r.target.observe(ctx)
		if err != nil {
			return err
		}
		for _, addr := range target.primaries {
			if err := r.updateLibraries(ctx, addr, libraries); err != nil {
				return err
			}
		}
		r.libraries = libraries
		return nil
	})
}

func (r *run) updateLibraries(ctx context.Context, addr string, libraries map[string]string) error {
	node := r.target.node(addr, 0)
	// Old versions go first, since a function may have moved to another library.
	for name := range r.libraries {
		if libraries[name] == r.libraries[name] {
			continue
		}
		if err := node.FunctionDelete(ctx, name).Err(); err != nil && !replyHas(err, "not found") {
			return fmt.Errorf("the function library %q: %w", name, r.target.wrap(err))
		}
	}
	for name, code := range libraries {
		if err := node.FunctionLoadReplace(ctx, code).Err(); replyHas(err, "already exists") {
			return fmt.Errorf("the function library %q: %w in another library; find that with FUNCTION LIST, and remove it with FUNCTION DELETE",
				name, r.target.wrap(err))
		} else if err != nil {
			return fmt.Errorf("the function library %q: %w", name, r.target.wrap(err))
		}
	}
	return nil
}
