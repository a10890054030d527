// Package workspace frees space in a rustwide workspace beside running jobs.
//
// A sandboxed build holds none of cargo's locks, so taking them is not enough. A job needs
// what its source/Cargo.lock lists, and whatever a cargo of its own finds in cargo-home. The
// daemon sees that being opened, and it stays until the crate is finished on both toolchains.
// What nobody has watched since a running crate began stays too, unless the disk is full.
//
// Entries are scanned and ranked with no lock. Then, for each batch from cargo-home, a pass:
//
//  1. Waits in line for cargo's .package-cache. From here on no job can fetch, so none can
//     start to use anything new.
//  2. Waits until every cargo on the host has exited or is queued on that lock. Cargo lets
//     go of it to write a refreshed lockfile, and until then the lockfile lacks dependencies
//     that are already checked out. This needs the host's PID namespace.
//  3. Reads every lockfile and what was opened again, and looks at each entry again. It
//     stops if crater is purging the workspace.
//  4. Renames each unneeded entry, whole, into the trash.
//  5. Lets go of the lock, empties the trash, and records what went.
//
// One download can keep cargo's lock for minutes, so targets, dead sources and cache/ go
// without it. A job can then begin between the last check and the rename, so each is checked
// again in the trash and put back if it is wanted. Its path is missing for microseconds. A
// sandbox that is made just then compiles again, and a worker that is clearing that very
// source may fail its attempt.
//
// A file counts as freed when its last name is deleted. Nothing in the trash counts, and no
// byte counts twice: what a pass leaves there is counted by the pass that deletes it.
//
// "config.json not found in registry" is no prune's doing. Cargo rewrites that file in place,
// and a sandbox may read it at that moment.
package workspace
