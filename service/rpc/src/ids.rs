//! Random names for requests, tokens and processes.

/// Returns `bytes` random bytes in hexadecimal. With 16 bytes or more, it can serve as a secret.
pub fn random_id(bytes: usize) -> String {
    let mut random = vec![0_u8; bytes];
    rand::fill(random.as_mut_slice());
    hex::encode(random)
}

/// A new name for this process: the host's name and a random suffix, which tells a restarted process from the old one.
pub fn process_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}-{}", host.trim(), random_id(3))
}
