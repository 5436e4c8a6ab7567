//! Weight bundles: patches between versions of a file, and the listing of files.

use std::io::Write;

use forage_core::seed::Seed;
use forage_core::task::Artifact;
use forage_service::bundle::{Listing, patch};
use rand::Rng;
use serde_json::json;

fn patched(old: &[u8], patch: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut new = Vec::new();
    patch::apply(&Artifact::of(old), old, patch, |chunk| new.write_all(chunk))?;
    Ok(new)
}

#[test]
fn a_patch_gives_the_new_file_however_much_changed() {
    let mut rng = Seed::new(1).rng();
    for (length, changes) in [(0, 0), (2, 1), (1000, 0), (1000, 5000), ((8 << 20) + 6, 40_000)] {
        let mut old = vec![0_u8; length];
        rng.fill(&mut old[..]);
        let mut new = old.clone();
        for _ in 0..changes {
            let byte = rng.random();
            new[rng.random_range(0..length)] = byte;
        }
        let patch = patch::diff(&Artifact::of(&old), &old[..], &new).unwrap().unwrap();
        assert!(patched(&old, &patch).unwrap() == new);
        assert!(patch.len() < 100 + 5 * changes);
    }
}

#[test]
fn a_patch_that_is_cut_short_or_for_another_file_is_refused() {
    let old = [1; 64];
    let new = [2; 64];
    let patch = patch::diff(&Artifact::of(&old), &old[..], &new).unwrap().unwrap();
    assert!(patched(&new, &patch).unwrap_err().to_string().contains("another file"));
    for length in 0..patch.len() {
        assert!(patched(&old, &patch[..length]).is_err());
    }
    assert_eq!(patch::diff(&Artifact::of(&old), &old[..], &new[..62]).unwrap(), None);
}

#[test]
fn a_listing_cannot_be_newer_or_name_a_path() {
    let refusal = |format: u32, name: &str| {
        let file = json!({"content": Artifact::of(b""), "copy": Artifact::of(b""), "patches": []});
        let listing = json!({"format": format, "files": {name: file}}).to_string();
        Listing::parse(listing.as_bytes()).err().map(|status| status.message().to_owned())
    };
    assert_eq!(refusal(1, "config.json"), None);
    assert!(refusal(2, "config.json").unwrap().contains("format 2"));
    for name in ["../x", "/x", "..", ""] {
        assert!(refusal(1, name).unwrap().contains("not a file's name"));
    }
}
