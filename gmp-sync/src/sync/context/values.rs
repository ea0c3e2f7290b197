//! The values that a context carries: a shared list, newest first, keyed by type.

use std::any::Any;
use std::iter::successors;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Values(Option<Arc<ValueEntry>>);

struct ValueEntry {
    value: Box<dyn Any + Send + Sync>,
    older: Values,
}

impl Values {
    pub(super) const EMPTY: Values = Values(None);

    pub(super) fn with(&self, value: impl Any + Send + Sync) -> Values {
        Values(Some(Arc::new(ValueEntry { value: Box::new(value), older: self.clone() })))
    }

    pub(super) fn find<T: Any>(&self) -> Option<&T> {
        successors(self.0.as_deref(), |entry| entry.older.0.as_deref())
            .find_map(|entry| entry.value.downcast_ref())
    }
}

impl Drop for ValueEntry {
    /// Frees the list in a loop: recursion would overflow the stack on a long one.
    fn drop(&mut self) {
        let mut older = self.older.0.take();
        while let Some(mut entry) = older.and_then(Arc::into_inner) {
            older = entry.older.0.take();
        }
    }
}
