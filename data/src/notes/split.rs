//! Splits the text of a note into passages.

/// A longer paragraph becomes several passages, so that its end survives when a search's results are truncated.
const MAX_PASSAGE_WORDS: usize = 100;

/// Makes a passage of each paragraph and each list item. A passage starts with the heading that it stands under.
pub(super) fn split_into_passages(text: &str) -> Vec<String> {
    let mut passages = Vec::new();
    for paragraph in paragraphs(text) {
        for words in paragraph.words.chunks(MAX_PASSAGE_WORDS) {
            let body = words.join(" ");
            if paragraph.heading.is_empty() {
                passages.push(body);
            } else {
                passages.push(format!("{}: {body}", paragraph.heading));
            }
        }
    }
    passages
}

/// A paragraph or a list item.
struct Paragraph<'a> {
    /// Empty if the paragraph stands under no heading.
    heading: &'a str,
    words: Vec<&'a str>,
}

fn paragraphs(text: &str) -> Vec<Paragraph<'_>> {
    let mut paragraphs: Vec<Paragraph> = Vec::new();
    let mut heading = "";
    // Whether a line of plain text would continue the last paragraph.
    let mut in_paragraph = false;
    // A heading with nothing under it, such as "# Vegan", is a fact by itself. So each heading is added as a paragraph,
    // and removed again when text follows it.
    let mut last_is_heading = false;

    for line in lines(text) {
        match Line::classify(line) {
            Line::Blank => in_paragraph = false,
            Line::Heading(title) => {
                heading = title;
                paragraphs.push(Paragraph { heading: "", words: title.split_whitespace().collect() });
                in_paragraph = false;
                last_is_heading = true;
            }
            Line::Text(text) if in_paragraph => {
                if let Some(paragraph) = paragraphs.last_mut() {
                    paragraph.words.extend(text.split_whitespace());
                }
            }
            Line::Text(text) | Line::ListItem(text) => {
                if last_is_heading {
                    paragraphs.pop();
                }
                paragraphs.push(Paragraph { heading, words: text.split_whitespace().collect() });
                in_paragraph = true;
                last_is_heading = false;
            }
        }
    }
    paragraphs
}

/// The trimmed lines of a text whose lines end in LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_terminator('\n').flat_map(|line| line.trim_end_matches('\r').split('\r')).map(str::trim)
}

/// One line of Markdown, without its marker.
enum Line<'a> {
    Blank,
    Heading(&'a str),
    ListItem(&'a str),
    Text(&'a str),
}

impl<'a> Line<'a> {
    fn classify(line: &'a str) -> Self {
        if line.is_empty() {
            return Self::Blank;
        }
        if line.starts_with('#')
            && let Some(title) = line.trim_start_matches('#').strip_prefix(' ')
        {
            return Self::Heading(title.trim());
        }
        for bullet in ["- ", "* ", "+ "] {
            if let Some(item) = line.strip_prefix(bullet) {
                return Self::ListItem(item);
            }
        }
        // Only a small number starts a list item, so a line that starts with "2024. " is text.
        if let Some((number, item)) = line.split_once(". ")
            && number.parse::<u8>().is_ok()
        {
            return Self::ListItem(item);
        }
        Self::Text(line)
    }
}
