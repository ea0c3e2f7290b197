//! Learning which goroutines to defer. `sched::deferred` says what for.

use crate::clock::Nanos;
use crate::goroutine::ResumePoint;
use crate::tuning;

/// The points from which runs have lately held up other goroutines.
#[derive(Default)]
pub(super) struct SlowPoints(Vec<Point>);

struct Point {
    point: ResumePoint,
    /// One slow run may be chance, so a point is published from the second on.
    repeated: bool,
    forget_at: Nanos,
}

impl SlowPoints {
    /// A run from `point` has kept work waiting, and has `lasted` so far.
    pub(super) fn note(&mut self, point: ResumePoint, lasted: Nanos, now: Nanos) {
        let forget_at = now + tuning::SLOW_POINT_MEMORY + 2 * lasted.min(10 * tuning::SLOW_POINT_MEMORY);
        match self.0.iter_mut().find(|known| known.point == point) {
            Some(known) => (known.repeated, known.forget_at) = (true, forget_at),
            None => {
                if self.0.len() == tuning::SLOW_POINTS {
                    self.0.sort_unstable_by_key(|known| std::cmp::Reverse(known.forget_at));
                    self.0.pop();
                }
                self.0.push(Point { point, repeated: false, forget_at });
            }
        }
    }

    /// Those that are to be published.
    pub(super) fn current(&mut self, now: Nanos) -> impl Iterator<Item = ResumePoint> {
        self.0.retain(|known| known.forget_at > now);
        self.0.iter().filter(|known| known.repeated).map(|known| known.point)
    }
}
