//! Restricts rows of logits to their allowed tokens. The sampler and the learner do it alike, on the device.

use forage_core::codec::Token;
use tch::{Kind, Tensor};

use crate::ops::BARRED;
use crate::staging::{Staging, Table};

pub(crate) struct Restriction {
    restricted_rows: Table,
    /// This and `allowed_tokens` have an entry for each allowed token of each restricted row.
    allowed_rows: Table,
    allowed_tokens: Table,
}

impl Restriction {
    /// Takes each row's allowed tokens, where it has a list. `None` if no row has one.
    pub fn stage<'a>(rows: impl Iterator<Item = Option<&'a [Token]>>, staging: &mut Staging) -> Option<Self> {
        let mut restricted_rows = Vec::new();
        let mut allowed_rows = Vec::new();
        let mut allowed_tokens = Vec::new();
        for (row, allowed) in rows.enumerate() {
            let Some(allowed) = allowed else { continue };
            restricted_rows.push(row as i32);
            allowed_rows.extend(std::iter::repeat_n(row as i32, allowed.len()));
            allowed_tokens.extend(allowed.iter().map(|&token| token as i32));
        }
        if restricted_rows.is_empty() {
            return None;
        }
        Some(Self {
            restricted_rows: staging.integers(restricted_rows),
            allowed_rows: staging.integers(allowed_rows),
            allowed_tokens: staging.integers(allowed_tokens),
        })
    }

    /// Bars every other token of the restricted rows, in place. Returns the allowed tokens' logits, row after row.
    pub fn apply(&self, logits: &mut Tensor, buffer: &Tensor) -> Tensor {
        let cells = [Some(self.allowed_rows.in_buffer(buffer)), Some(self.allowed_tokens.in_buffer(buffer))];
        let allowed_logits = logits.index(&cells);
        let restricted_rows = self.restricted_rows.in_buffer(buffer).to_kind(Kind::Int64);
        let _ = logits.index_fill_(0, &restricted_rows, BARRED).index_put_(&cells, &allowed_logits, false);
        allowed_logits
    }
}
