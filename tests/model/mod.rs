mod architectures;
mod encoders;
mod engine;
mod episodes;
mod loading;
mod parity;
