module github.com/furrow/furrow

go 1.26
