//! Tests of `forage-data`. They need no libtorch.

#![cfg(test)]

mod files;
mod formats;
mod notes;
mod properties;
mod readers;
mod recipes;
