package rustwide

import "testing"

func TestEntriesAreNamedForTheirRepository(t *testing.T) {
	for _, c := range [][2]string{
		{RepoOfDB("rust-sdl2-1b2c3d4e5f607182"), "rust-sdl2"},
		{RepoOfDB("plain"), "plain"},
		{RepoOfClone("https%3A%2F%2Fgithub.com%2Forg%2Frepo"), "org/repo"},
		{RepoOfClone("https%3A%2F%2Fexample.org%2Frepo"), "https://example.org/repo"},
		{RepoOfClone("100%"), "100%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
