package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
)

// users holds a hash of each password, so that a comparison takes the same time
// whatever their lengths.
type users map[string][sha256.Size]byte

// loadUsers never quotes a line, which may be a password.
func loadUsers(path string) (users, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%q is not UTF-8 text", path)
	}
	accounts := users{}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		user, password, _ := strings.Cut(line, ":")
		user, password = strings.TrimSpace(user), strings.TrimSpace(password)
		if user == "" || password == "" {
			return nil, fmt.Errorf("%q line %d: want USER:PASSWORD", path, i+1)
		}
		if _, repeated := accounts[user]; repeated {
			return nil, fmt.Errorf("%q line %d: user %q comes twice", path, i+1, user)
		}
		accounts[user] = sha256.Sum256([]byte(password))
	}
	if len(accounts) == 0 {
		return nil, fmt.Errorf("%q names no user", path)
	}
	return accounts, nil
}

func (u users) authenticate(_ context.Context, user, password string) error {
	want, known := u[user]
	got := sha256.Sum256([]byte(password))
	if subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !known {
		return errors.New("wrong user or password")
	}
	return nil
}
