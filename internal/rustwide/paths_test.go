package rustwide

import "testing"

func TestPathsInLogs(t *testing.T) {
	for _, c := range [][2]string{
		{string(SlotAt([]byte("builds/worker-12-tc2/source"))), "worker-12-tc2"},
		{string(SlotAt([]byte("Builds/Worker-3/target"))), "worker-3"},
		{string(SlotAt([]byte("builds/worker-x"))), ""},
		{CachedRepo([]byte("fatal: '/w/cache/git-repos/https%3A%2F%2Fgithub.com%2Fo%2Fb' is full")), "o/b"},
		{CachedRepo([]byte("/w/cache/git-repos/https%3A%2F%2Fgithub.com%2Fo%2")), ""},
		{FolderOf("/srv/w/builds/worker-1-tc2/target/debug"), "builds/*/target"},
		{FolderOf("/opt/rustwide/target/debug"), "builds/*/target"},
		{FolderOf("/workspace/cargo-home/git/db/x-1a/objects"), "cargo-home/git/db/x-1a"},
		{FolderOf("/var/lib/docker"), ""},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
