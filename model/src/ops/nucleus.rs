//! Top-p: bars the tokens outside a row's nucleus, and reports which are left.
//!
//! The learner needs each nucleus, to normalise over the same tokens. A report has a fixed size, so that it comes back
//! in the step's one transfer: the nucleus's size, and then a word for every 32 tokens of the vocabulary. The words
//! list the nucleus's tokens if they fit. Otherwise they are a bit mask. Either way, the host's work follows the
//! nucleus's size.

use std::ffi::CStr;

use forage_core::codec::Token;
use tch::{Kind, Tensor};

use super::launch::{Launch, block_count, rows_and_columns};
use super::operation::{Operation, Output, write};
use super::softmax::{BARRED, tempered};
use crate::Result;

const BITS_PER_WORD: i64 = 32;

/// A nucleus is the fewest likeliest tokens whose probability reaches top-p, with any that tie with the last of them.
pub(crate) struct KeepNucleus<'a> {
    pub logits: &'a Tensor,
    /// One for each row of the logits.
    pub temperatures: &'a Tensor,
    /// The rows that use top-p. `top_ps` and `reports` have an entry for each.
    pub rows: &'a Tensor,
    pub top_ps: &'a Tensor,
    /// 32-bit integers, which must start as zeros. Shape: `[rows, report_length]`.
    pub reports: &'a Tensor,
}

impl KeepNucleus<'_> {
    pub fn report_length(vocabulary: i64) -> i64 {
        1 + block_count(vocabulary, BITS_PER_WORD)
    }

    /// The nucleus's tokens, in rising order.
    pub fn read_report(report: &[i32]) -> Vec<Token> {
        let size = report[0] as usize;
        let words = &report[1..];
        if size <= words.len() {
            return words[..size].iter().map(|&token| token as Token).collect();
        }
        let mut tokens = Vec::with_capacity(size);
        for (index, &word) in words.iter().enumerate() {
            let mut bits = word as u32;
            while bits != 0 {
                tokens.push(index as Token * BITS_PER_WORD as Token + bits.trailing_zeros());
                // This clears the lowest bit that is set.
                bits &= bits - 1;
            }
        }
        tokens
    }

    fn word_count(&self) -> i64 {
        self.reports.size()[1] - 1
    }

    /// `kept` is 1 for each token of a nucleus, and 0 for the others.
    fn write_reports(&self, kept: &Tensor) {
        let (rows, vocabulary) = rows_and_columns(kept);
        let word_count = self.word_count();
        let integers = (Kind::Int64, kept.device());
        let sizes = kept.sum_dim_intlist(1, true, Kind::Int64);

        // Tokens that are barred, or that do not fit, all land in one spare column.
        let places = (kept.cumsum(1, Kind::Int64) - 1_i64).masked_fill(&kept.eq(0), word_count).clamp_max(word_count);
        let tokens = Tensor::arange(vocabulary, integers).expand_as(kept);
        let lists =
            Tensor::zeros([rows, word_count + 1], integers).scatter_(1, &places, &tokens).narrow(1, 0, word_count);

        let bits = kept.constant_pad_nd([0, word_count * BITS_PER_WORD - vocabulary]).view([rows, word_count, -1]);
        let shifted = bits.bitwise_left_shift(&Tensor::arange(BITS_PER_WORD, integers));
        let masks = shifted.sum_dim_intlist(2, false, Kind::Int64);

        let words = lists.where_self(&sizes.le(word_count), &masks);
        write(self.reports, &Tensor::cat(&[sizes, words], 1));
    }
}

impl Operation for KeepNucleus<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::keep_nucleus"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        // A logit is either untouched or barred, so there is no rounding to allow for.
        let logits = Output { tolerance: 0.0, ..Output::updated("logits", self.logits) };
        vec![logits, Output::updated("reports", self.reports)]
    }

    fn run_twin(&self) {
        let rows = self.rows.to_kind(Kind::Int64);
        let logits = self.logits.index_select(0, &rows);
        let probabilities = tempered(&logits, &self.temperatures.index_select(0, &rows)).softmax(1, Kind::Float);
        let (sorted, _) = probabilities.sort(1, true);
        let is_spare = (sorted.cumsum(1, Kind::Float) - &sorted).ge_tensor(&self.top_ps.unsqueeze(1));
        let cutoffs = sorted.masked_fill(&is_spare, 1.0).amin(1, true);

        // NaN is below nothing, so it stays, and the draw reports it.
        let is_barred = probabilities.lt_tensor(&cutoffs);
        let _ = self.logits.shallow_clone().index_copy_(0, &rows, &logits.masked_fill(&is_barred, BARRED));
        self.write_reports(&is_barred.logical_not().to_kind(Kind::Int64));
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let (_, vocabulary) = rows_and_columns(self.logits);
        let launch = Launch::new("keep_nucleus", &self.rows.size())
            .tensor("logits", self.logits)
            .tensor("temperatures", self.temperatures)
            .tensor("rows", self.rows)
            .tensor("top_ps", self.top_ps)
            .tensor("nuclei", self.reports)
            .int("vocabulary", vocabulary)
            .int("word_count", self.word_count())
            .float("barred", BARRED);
        Ok(vec![launch])
    }
}
