//go:build vm

// Package guest holds the tests that package vm runs inside its guest. They fill
// the root filesystem, set the clock and exhaust memory, so anywhere else they skip.
package guest
