//! BM25 with English stemming and stop words, over an index in one or more parts.

use tantivy::collector::TopDocs;
use tantivy::query::{Bm25StatisticsProvider, BooleanQuery};
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{
    Language, LowerCaser, RemoveLongFilter, SimpleTokenizer, Stemmer, StopWordFilter, TextAnalyzer, TokenizerManager,
};
use tantivy::{Directory, Index, ReloadPolicy, Result, Searcher, SingleSegmentIndexWriter, Term, doc};

use crate::best;

/// Only a sizing hint: the one segment grows as it needs to.
const WRITER_BYTES: usize = 1 << 20;
const LONGEST_WORD_BYTES: usize = 64;
const ANALYZER: &str = "english";
/// The schema's only field.
const TEXT: Field = Field::from_field_id(0);

/// Stored indexes depend on this, so changing it needs a new index format.
fn analyzer() -> TextAnalyzer {
    TextAnalyzer::builder(SimpleTokenizer::default())
        .filter(RemoveLongFilter::limit(LONGEST_WORD_BYTES))
        .filter(LowerCaser)
        .filter(StopWordFilter::new(Language::English).unwrap_or_else(|| StopWordFilter::remove([])))
        .filter(Stemmer::new(Language::English))
        .build()
}

/// Writes a single segment, in which a document's id is its passage's position.
pub(crate) struct Bm25Writer(SingleSegmentIndexWriter);

impl Bm25Writer {
    pub fn new(directory: impl Directory) -> Result<Self> {
        let indexing =
            TextFieldIndexing::default().set_tokenizer(ANALYZER).set_index_option(IndexRecordOption::WithFreqs);
        let (mut schema, analyzers) = (Schema::builder(), TokenizerManager::new());
        schema.add_text_field("text", TextOptions::default().set_indexing_options(indexing));
        analyzers.register(ANALYZER, analyzer());
        let builder = Index::builder().schema(schema.build()).tokenizers(analyzers);
        builder.single_segment_index_writer(directory, WRITER_BYTES).map(Self)
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        self.0.add_document(doc!(TEXT => text))
    }

    pub fn finish(self) -> Result<Index> {
        self.0.finalize()
    }
}

pub(crate) struct Bm25 {
    parts: Vec<Searcher>,
    analyzer: TextAnalyzer,
}

impl Bm25 {
    pub fn new(parts: &[Index]) -> Result<Self> {
        let open = |part: &Index| Ok(part.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?.searcher());
        Ok(Self { parts: parts.iter().map(open).collect::<Result<_>>()?, analyzer: analyzer() })
    }

    /// Parts, positions and scores, best first. The query is only ever words: no query syntax applies.
    pub fn search(&self, query: &str, top_k: usize) -> Result<Vec<((usize, usize), f32)>> {
        let mut terms = Vec::new();
        self.analyzer
            .clone()
            .token_stream(query)
            .process(&mut |word| terms.push(Term::from_field_text(TEXT, &word.text)));
        let (query, mut found) = (BooleanQuery::new_multiterms_query(terms), Vec::new());
        for (number, part) in self.parts.iter().enumerate() {
            let limit = top_k.min(part.num_docs() as usize);
            if limit > 0 {
                let own =
                    part.search_with_statistics_provider(&query, &TopDocs::with_limit(limit).order_by_score(), self)?;
                found.extend(own.into_iter().map(|(score, address)| ((number, address.doc_id as usize), score)));
            }
        }
        Ok(best(found, top_k))
    }
}

/// Every part is scored with the whole corpus's statistics.
impl Bm25StatisticsProvider for Bm25 {
    fn total_num_tokens(&self, field: Field) -> Result<u64> {
        self.parts.iter().map(|part| part.total_num_tokens(field)).sum()
    }

    fn total_num_docs(&self) -> Result<u64> {
        Ok(self.parts.iter().map(Searcher::num_docs).sum())
    }

    fn doc_freq(&self, term: &Term) -> Result<u64> {
        self.parts.iter().map(|part| part.doc_freq(term)).sum()
    }
}
