module clients

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	golang.org/x/sys v0.50.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
)
