//! BM25 over passages in memory, with English stemming.

use forage_core::example::Passage;
use tantivy::collector::TopDocs;
use tantivy::directory::RamDirectory;
use tantivy::query::BooleanQuery;
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{Index, ReloadPolicy, Searcher, Term, doc};

/// Only a sizing hint: the one segment grows as it needs to.
const WRITER_BYTES: usize = 1 << 20;

pub(crate) struct Bm25 {
    searcher: Searcher,
    text: Field,
}

impl Bm25 {
    pub fn build(passages: &[Passage]) -> tantivy::Result<Self> {
        let indexing =
            TextFieldIndexing::default().set_tokenizer("en_stem").set_index_option(IndexRecordOption::WithFreqs);
        let mut schema = Schema::builder();
        let text = schema.add_text_field("text", TextOptions::default().set_indexing_options(indexing));
        // In a single segment, a document's id is its passage's position.
        let builder = Index::builder().schema(schema.build());
        let mut writer = builder.single_segment_index_writer(RamDirectory::create(), WRITER_BYTES)?;
        for passage in passages {
            writer.add_document(doc!(text => passage.text.as_str()))?;
        }
        let reader = writer.finalize()?.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { searcher: reader.searcher(), text })
    }

    /// Positions and scores, best first. The query is only ever words: no query syntax applies.
    pub fn search(&self, query: &str, top_k: usize) -> tantivy::Result<Vec<(usize, f32)>> {
        let mut terms = Vec::new();
        let mut analyzer = self.searcher.index().tokenizer_for_field(self.text)?;
        analyzer.token_stream(query).process(&mut |word| terms.push(Term::from_field_text(self.text, &word.text)));
        let best = self
            .searcher
            .search(&BooleanQuery::new_multiterms_query(terms), &TopDocs::with_limit(top_k).order_by_score())?;
        Ok(best.into_iter().map(|(score, address)| (address.doc_id as usize, score)).collect())
    }
}
