//! Every test that needs libtorch, in one binary. Real models come from the hub on first use.
#![cfg(test)]

mod learner;
mod model;
mod services;
mod support;
mod train;
