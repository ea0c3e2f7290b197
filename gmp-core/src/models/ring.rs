//! A ring's owner against its thieves. An item is a [`Witness`] that its producer has written to, and that whoever
//! removes it writes to again. So loom reports an item that comes out twice, or before it was published.

use super::*;
use crate::protocol::ring::{CAPACITY, Owner, Ring};

type Items = [Witness; CAPACITY + 2];

fn push(owner: &mut Owner<Witness>, item: &'static Witness) {
    item.add(1);
    if !owner.push_back(std::ptr::from_ref(item).cast_mut(), CAPACITY) {
        item.add(1);
    }
}

fn consume(item: *mut Witness) {
    // SAFETY: only null and the execution's items are ever in a cell.
    unsafe { item.as_ref() }.expect("an empty cell was taken").add(1);
}

fn drain(ring: &Ring<Witness>) {
    std::iter::from_fn(|| ring.pop_front()).for_each(consume);
}

fn steal_two(victim: &Ring<Witness>) {
    let mut own = Owner::new();
    own.steal(victim, 2);
    drain(own.ring());
}

fn pop_one(victim: &Ring<Witness>) {
    victim.pop_front().map(consume);
}

/// Starts with `filled` items in the ring. `work` pushes the rest.
fn check(
    filled: usize,
    thieves: &'static [fn(&Ring<Witness>)],
    work: fn(&mut Owner<Witness>, &'static [Witness]),
) {
    Model::bounded(2).check(move || {
        let (items, mut owner) = (shared::<Items>(), Owner::new());
        items[..filled].iter().for_each(|item| push(&mut owner, item));
        let ring = keep(Arc::clone(owner.ring()));
        let thieves: Vec<_> = thieves.iter().map(|thief| spawn(move || thief(ring))).collect();
        work(&mut owner, &items[filled..filled + 2]);
        thieves.into_iter().for_each(|thief| thief.join().unwrap());
        drain(ring);
        assert!(items[..filled + 2].iter().all(|item| item.get() == 2), "an item was lost or doubled");
    });
}

/// A pop at the back and then a push leave both ends where the thief has seen them, with another item between.
#[test]
fn a_rings_owner_pops_the_newest_against_two_thieves() {
    check(2, &[steal_two, pop_one], |owner, items| {
        for item in items {
            owner.pop_back().map(consume);
            push(owner, item);
        }
    });
}

/// The pushes reuse the cells that the thief may still be copying.
#[test]
fn a_full_rings_owner_pops_the_oldest_against_two_thieves() {
    check(CAPACITY, &[steal_two, steal_two], |owner, items| {
        pop_one(owner.ring());
        items.iter().for_each(|item| push(owner, item));
    });
}

#[test]
fn an_empty_rings_owner_pushes_against_two_thieves() {
    check(0, &[steal_two, pop_one], |owner, items| items.iter().for_each(|item| push(owner, item)));
}

/// The owner fills its ring by stealing, and is robbed in turn.
#[test]
fn a_rings_owner_steals_against_a_thief() {
    check(0, &[steal_two], |owner, items| {
        let mut victim = Owner::new();
        items.iter().for_each(|item| push(&mut victim, item));
        assert_eq!(owner.steal(victim.ring(), CAPACITY), items.len());
    });
}
