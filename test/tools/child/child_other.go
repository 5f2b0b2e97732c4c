//go:build !linux

package child

import "syscall"

// Only Linux has a parent-death signal. Elsewhere children are stopped by clean-ups alone.
func dieWithParent(*syscall.SysProcAttr) {}
