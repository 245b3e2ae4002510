module github.com/furrow/furrow

go 1.26.0

require (
	github.com/gofrs/flock v0.13.2
	golang.org/x/sys v0.51.0
)
