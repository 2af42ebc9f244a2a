//! Hands optional settings to builders.

/// Applies a setting if it was given, so that each default stands in one place: the builder.
pub trait Given: Sized {
    /// `set` with the setting, or else `self` as it is.
    fn given<T>(self, setting: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<S> Given for S {}
