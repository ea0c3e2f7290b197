// The workloads that are shaped like whole programs. Their sizes are those of rust/src/programs/mod.rs.
package main

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// fanOut has one publisher send each message to every subscriber.
func fanOut() float64 {
	const subscribers, messages = 1000, 4000
	var sum atomic.Int64
	ns := nsPer(subscribers*messages, func() {
		channels, done := make([]chan int, subscribers), make(chan int)
		for i := range channels {
			channel := make(chan int, 8)
			channels[i] = channel
			go func() {
				own := 0
				for message := range channel {
					own += message
				}
				sum.Add(int64(own))
				done <- 0
			}()
		}
		for message := range messages {
			for _, channel := range channels {
				channel <- message
			}
		}
		for _, channel := range channels {
			close(channel)
		}
		for range channels {
			<-done
		}
	})
	expect(int(sum.Load()), subscribers*messages*(messages-1)/2)
	return ns
}

func crawler() float64 {
	const pages, fetchers, pageSize = 50_000, 64, 2048
	order := binary.LittleEndian
	site := serve(func(conn *net.TCPConn) {
		for number := make([]byte, 4); ; {
			if _, err := io.ReadFull(conn, number); err != nil {
				return
			}
			page := make([]byte, pageSize)
			for link := range uint32(4) {
				order.PutUint32(page[link*4:], (order.Uint32(number)*3+link+1)%pages)
			}
			must(conn.Write(page))
		}
	})
	return nsPer(pages, func() {
		pool, reports := make(chan *net.TCPConn, fetchers), make(chan [4]uint32, fetchers)
		for range fetchers {
			pool <- dial(site)
		}
		fetch := func(number uint32) {
			conn, page := <-pool, make([]byte, pageSize)
			must(conn.Write(order.AppendUint32(nil, number)))
			must(io.ReadFull(conn, page))
			pool <- conn
			reports <- [4]uint32{order.Uint32(page), order.Uint32(page[4:]), order.Uint32(page[8:]), order.Uint32(page[12:])}
		}
		seen := make([]bool, pages)
		seen[0] = true
		go fetch(0)
		for range pages {
			for _, link := range <-reports {
				if !seen[link] {
					seen[link] = true
					go fetch(link)
				}
			}
		}
		expect(slices.Index(seen, false), -1)
	})
}

func chat() float64 {
	const size, rounds = 50, 40
	said, joined := make(chan [64]byte, 64), make(chan chan [64]byte, size)
	room := serve(func(conn *net.TCPConn) {
		inbox := make(chan [64]byte, 64)
		joined <- inbox
		go func() {
			for line := range inbox {
				must(conn.Write(line[:]))
			}
		}()
		var line [64]byte
		for {
			if _, err := io.ReadFull(conn, line[:]); err != nil {
				return
			}
			said <- line
		}
	})
	go func() {
		var members []chan [64]byte
		for range size {
			members = append(members, <-joined)
		}
		for line := range said {
			for _, member := range members {
				member <- line
			}
		}
	}()
	return nsPer(size*size*rounds, func() {
		fork(size, func(int) {
			conn, line, heard := dial(room), slices.Repeat([]byte{7}, 64), make([]byte, 64*size)
			for range rounds {
				must(conn.Write(line))
				must(io.ReadFull(conn, heard))
				expect(int(heard[len(heard)-1]), 7)
			}
		})
	})
}

func cache() float64 {
	const keys, readers, lookups = 4096, 256, 4000
	entries := make([]struct {
		sync.Mutex
		filled bool
		value  int
	}, keys)
	before := cpuNs()
	fork(readers, func(id int) {
		random := uint64(id + 1)
		for range lookups {
			random = work(random, 50)
			key := int(random % keys)
			entry := &entries[key]
			entry.Lock()
			if !entry.filled {
				time.Sleep(time.Millisecond)
				time.AfterFunc(50*time.Millisecond, func() {
					entry.Lock()
					entry.filled = false
					entry.Unlock()
				})
				entry.filled, entry.value = true, key
			}
			expect(entry.value, key)
			entry.Unlock()
		}
	})
	return (cpuNs() - before) / (readers * lookups)
}

func batcher() float64 {
	const producers, records, batch = 500, 1000, 128
	type submission struct {
		record [64]byte
		reply  chan int
	}
	submitted := make(chan submission, batch)
	go func() {
		log, bytes, waiting := must(os.Create("/dev/null")), []byte{}, []chan int{}
		for next := range submitted {
			deadline := time.After(time.Millisecond)
		collect:
			for {
				bytes, waiting = append(bytes, next.record[:]...), append(waiting, next.reply)
				if len(waiting) == batch {
					break
				}
				select {
				case next = <-submitted:
				case <-deadline:
					break collect
				}
			}
			must(log.Write(bytes))
			for _, reply := range waiting {
				reply <- len(bytes)
			}
			bytes, waiting = bytes[:0], waiting[:0]
		}
	}()
	return nsPer(producers*records, func() {
		fork(producers, func(int) {
			for range records {
				reply := make(chan int, 1)
				submitted <- submission{reply: reply}
				expect(min(<-reply, 1), 1)
			}
		})
	})
}
