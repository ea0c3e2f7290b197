//! Learning which goroutines to defer. `sched::deferred` says what for.

use crate::clock::Nanos;
use crate::goroutine::ResumePoint;
use crate::tuning;

/// The points from which runs have lately held up other goroutines.
#[derive(Default)]
pub(super) struct SlowPoints(Vec<Point>);

struct Point {
    point: ResumePoint,
    /// The id of the first goroutine that was slow there.
    goroutine: u64,
    /// One goroutine is no crowd, and a loaded machine can make any of its runs slow. So a point is published only
    /// once a second goroutine has been slow there.
    repeated: bool,
    forget_at: Nanos,
}

impl SlowPoints {
    /// A run of `goroutine` from `point` has kept work waiting, and has `lasted` so far.
    pub(super) fn note(&mut self, point: ResumePoint, goroutine: u64, lasted: Nanos, now: Nanos) {
        let forget_at = now + tuning::SLOW_POINT_MEMORY + 2 * lasted.min(10 * tuning::SLOW_POINT_MEMORY);
        match self.0.iter_mut().find(|known| known.point == point) {
            Some(known) => {
                known.repeated |= known.goroutine != goroutine;
                known.forget_at = forget_at;
            }
            None => {
                if self.0.len() == tuning::SLOW_POINTS {
                    self.0.sort_unstable_by_key(|known| std::cmp::Reverse(known.forget_at));
                    self.0.pop();
                }
                self.0.push(Point { point, goroutine, repeated: false, forget_at });
            }
        }
    }

    /// Those that are to be published.
    pub(super) fn current(&mut self, now: Nanos) -> impl Iterator<Item = ResumePoint> {
        self.0.retain(|known| known.forget_at > now);
        self.0.iter().filter(|known| known.repeated).map(|known| known.point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_is_slow_only_once_two_goroutines_were_slow_there() {
        let (mut points, point) = (SlowPoints::default(), ResumePoint(7));
        (0..5).for_each(|now| points.note(point, 1, 0, now));
        assert_eq!(points.current(5).count(), 0);
        points.note(point, 2, 0, 5);
        assert_eq!(points.current(6).collect::<Vec<_>>(), [point]);
        assert_eq!(points.current(5 + tuning::SLOW_POINT_MEMORY).count(), 0);
    }
}
