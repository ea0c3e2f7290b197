//! The goroutines, stacks and scheduler behind the gmp crate.
