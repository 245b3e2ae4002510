//go:build !linux && !darwin

package vfs

import "errors"

// Map is refused where nothing promises that a read sees what was put in a mapping.
func (osFS) Map(string, int) (Mapping, error) { return nil, errors.ErrUnsupported }
