module compare-http

go 1.24
