// Package docker frees the disks of Docker and containerd, in order of harm: leaked sandboxes,
// images, the build cache, then oversized logs. It also says what fills them.
//
// Logs and volumes are under Docker's root. Images and writable layers are there too with
// overlay2, and under containerd's root with the containerd image store. The two may be on
// different filesystems, and a pass removes only what lies on the one that it is freeing.
//
// The agent pulls the sandbox image as it starts, and uses that digest, the pin, for its whole
// life. Between jobs no container holds it. After a newer pull it has no tag, and under the
// containerd store no name at all, so `docker image prune` would take it. The pin is learnt
// from sandboxes, events and the agent's log, and a restart of the agent voids it.
//
// A removal counts the rise in free space across it, so one beside a fast writer can count too
// little. With min_age near zero, a job that stalls for longer than grace between create and
// start can lose its container.
package docker
