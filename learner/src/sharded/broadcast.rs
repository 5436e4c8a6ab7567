//! Reads stored tensors on rank 0, which alone has the files, and broadcasts them to the other ranks.

use forage_model::Result;
use forage_model::ranks::Ranks;
use forage_model::tensors::{Source, Unit};
use tch::{Kind, Tensor};

/// Gives every rank the unit's stored values as one f32 vector. In `source`, each name starts with `prefix`.
pub(crate) fn read_unit_and_broadcast(ranks: &Ranks, unit: &Unit, source: &dyn Source, prefix: &str) -> Result<Tensor> {
    let buffer = if ranks.is_first() {
        unit.read(source, prefix)
    } else {
        Tensor::f_empty(unit.size(), (Kind::Float, unit.device())).map_err(Into::into)
    };
    // If one rank failed, all must return here, or the others would wait in the broadcast.
    let buffer = ranks.agree(buffer)?;
    Ok(ranks.broadcast(buffer))
}

/// Gives every rank the integer that is stored as the one-element tensor `name`.
pub(crate) fn read_number_and_broadcast(ranks: &Ranks, source: &dyn Source, name: &str) -> Result<i32> {
    let unit = Unit::of([(name.to_owned(), Tensor::from_slice(&[0.0_f32]))]);
    let number = read_unit_and_broadcast(ranks, &unit, source, "")?;
    Ok(number.double_value(&[0]) as i32)
}
