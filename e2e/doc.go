// Package e2e tests the built daemon on real disks, with real cargo and a
// private Docker engine. It holds no code of the product.
package e2e
