//! Clusters of real processes, each in a folder of its own, with a real Redis.

mod faults;
mod interop;
mod jobs;
mod redis;
mod replicas;
mod rig;
mod security;
