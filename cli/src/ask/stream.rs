//! Prints an episode as its tokens come.

use std::io::{self, Write};

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_core::codec::Codec;
use forage_core::trajectory::Author;
use forage_standalone::conversation::Written;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::summary::paint;

pub async fn show(mut written: UnboundedReceiver<Written>, codec: &dyn Codec) -> Result<(), Failure> {
    let (mut next, mut tokens, mut shown) = (0, Vec::new(), 0);
    while let Some(Written { position, author, token }) = written.recv().await {
        if position < next {
            continue;
        }
        next = position + 1;
        if author == Author::Prompt || codec.is_end(token) {
            continue;
        }
        // A token's text depends on those before it, and it may end inside a character.
        tokens.push(token);
        let text = codec.decode(&tokens)?;
        let news: String = text.trim_end_matches(char::REPLACEMENT_CHARACTER).chars().skip(shown).collect();
        shown += news.chars().count();
        let _ = write!(io::stdout(), "{}", paint(author, &news)).and_then(|()| io::stdout().flush());
    }
    if shown > 0 {
        print("");
    }
    Ok(())
}
