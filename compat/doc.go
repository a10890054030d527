// Package compat tests that everything a release gave its users is still there:
// commands, flags, configuration keys, JSON fields, metrics, and the
// state that its daemon left on disk. Additions pass. A removal, a rename or a
// change of type fails, and the message names it.
//
// Each folder of testdata is the real output of one release, and every test
// checks every folder. Never edit one. To add a release, run this as root on
// its commit, and commit the new folder:
//
//	go test ./compat -record NAME
//
// To record an earlier commit with today's tests, copy this package into a clone
// of that commit, and mend its imports there.
package compat
