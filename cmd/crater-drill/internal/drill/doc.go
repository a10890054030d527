// Package drill runs one workload under several clean-up policies on a crater host in
// miniature, and counts what each costs. The truth comes from the workload and from exit
// codes. The daemon is seen only through its binary.
//
// Every policy's intervals are divided by scale. No one factor fits: these jobs are tens of
// times shorter than real ones, and these disks fill thousands of times sooner. The daemon's
// own sampling, back-off and grace are not scaled, and cargo's retries are off, since their
// pauses cannot be.
//
// One job or pull takes up to a fifth of a disk in a fraction of a second, which is harder on
// every policy than a real host is. Under the containerd image store, the images of one update
// take nearly all of the boot disk. Downloads come over loopback and dependencies compile at
// once, which flatters crater's purge. So compare the policies with each other, not with a
// fleet, and take figures from package fullsize.
package drill
