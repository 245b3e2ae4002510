// Package clients tests Furrow's Kafka listener against real clients. It is a
// module of its own, so that they stay out of Furrow's dependencies.
//
// Run "go test" in this directory. The tests of kcat and kafka-python need
// Debian's packages kcat, python3-kafka, python3-snappy, python3-lz4,
// python3-zstandard and python3-xxhash. Without them they skip, or fail if the
// environment has CI=true.
package clients
