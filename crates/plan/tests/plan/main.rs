//! Plans, through the public interface.

mod effective;
mod even_ranks;
mod fallback;
mod invariants;
mod plans;
mod profiles;
mod support;
