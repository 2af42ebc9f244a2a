//! A PyTorch in miniature that counts bytes and computes nothing.
//!
//! Tensors are freed when their last owner drops them, as in Python, and autograd keeps what PyTorch's keeps. So a
//! model written against it holds what the real one holds, at every moment of a step. Each operator also notes its
//! kernel, from which the step's time follows.

mod autograd;
mod kernel;
mod ledger;
mod ops;

pub(crate) use autograd::{Tape, Tensor};
pub(crate) use kernel::{Kernel, Math};
pub(crate) use ledger::{Holding, Moment};
pub(crate) use ops::Keeps;

/// Bytes of one element.
pub(crate) type Width = u64;

pub(crate) const BOOL: Width = 1;
pub(crate) const HALF: Width = 2;
pub(crate) const FLOAT: Width = 4;
pub(crate) const LONG: Width = 8;
