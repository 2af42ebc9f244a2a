//! Plans, through the public interface.

mod fallback;
mod invariants;
mod plans;
mod profiles;
mod support;
