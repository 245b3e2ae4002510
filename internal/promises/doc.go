// Package promises has only tests. They hold what users rely on: that stores
// written by a release still open whole, and that the manual's code compiles and
// its links lead somewhere.
package promises
