//! Hands optional flags to the library's builders.

/// Applies a setting if its flag was given, so that each default stands in one place: the library.
pub(crate) trait Given: Sized {
    fn given<T>(self, flag: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match flag {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<S> Given for S {}
