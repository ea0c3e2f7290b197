package main

import "sync/atomic"

func init() { workloads["fanout"] = fanOut }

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
