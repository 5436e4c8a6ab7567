//! Finds the tensors in a file from `torch.save`: a zip of raw storages and a pickle that describes them.
//!
//! libtorch's own loader refuses the `OrderedDict` that a state dict is. This runs no code: a call is only ever noted.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use safetensors::Dtype;
use zip::{CompressionMethod, ZipArchive};

use super::shards::{Contents, LARGEST_HEADER, Stored};

/// A state dict nests three deep. The limit keeps dropping a value from overflowing the stack.
const DEEPEST_TUPLE: usize = 8;

#[derive(Clone)]
enum Object {
    Text(Rc<str>),
    Number(u64),
    /// Also a call's arguments, and a storage's description. It has its depth.
    Tuple(Rc<[Object]>, usize),
    Tensor(Rc<[Object]>, usize),
    Other,
}

pub(super) fn contents(file: &File) -> Contents {
    let unreadable = "not a checkpoint of PyTorch 1.6 or later, or truncated";
    let mut archive = ZipArchive::new(file).map_err(|_| unreadable)?;
    let folder = archive.file_names().find_map(|name| name.strip_suffix("data.pkl")).ok_or(unreadable)?.to_owned();
    let mut pickle = Vec::new();
    archive.by_name(&format!("{folder}data.pkl"))?.take(LARGEST_HEADER).read_to_end(&mut pickle)?;

    let mut tensors = HashMap::new();
    for (name, arguments) in Machine::default().run(&pickle).ok_or("its pickle is not a plain state dict")? {
        // Integer buffers, such as BERT's position ids, are never read.
        let Some(view) = View::new(&arguments) else { continue };
        let storage = archive.by_name(&format!("{folder}data/{}", view.key))?;
        let bytes = view
            .bytes()
            .filter(|bytes| bytes.end <= storage.size() && storage.compression() == CompressionMethod::Stored);
        let bytes = bytes.map(|bytes| {
            storage.data_start().saturating_add(bytes.start)..storage.data_start().saturating_add(bytes.end)
        });
        let shape = view.shape.iter().map(|&size| size as usize).collect();
        tensors.insert(name.to_string(), Stored { dtype: view.dtype, shape, bytes });
    }
    Ok(tensors)
}

/// The arguments of `torch._utils._rebuild_tensor_v2`.
struct View {
    dtype: Dtype,
    key: Rc<str>,
    offset: u64,
    shape: Vec<u64>,
    strides: Vec<u64>,
}

impl View {
    fn new(arguments: &[Object]) -> Option<Self> {
        use Object::{Number, Text, Tuple};
        let [Tuple(storage, _), Number(offset), Tuple(shape, _), Tuple(strides, _), ..] = arguments else {
            return None;
        };
        let [_, Text(kind), Text(key), ..] = &storage[..] else { return None };
        let dtype = match &**kind {
            "FloatStorage" => Dtype::F32,
            "HalfStorage" => Dtype::F16,
            "BFloat16Storage" => Dtype::BF16,
            _ => return None,
        };
        let numbers = |objects: &[Object]| -> Option<Vec<u64>> {
            objects.iter().map(|each| if let Number(number) = each { Some(*number) } else { None }).collect()
        };
        Some(Self { dtype, key: key.clone(), offset: *offset, shape: numbers(shape)?, strides: numbers(strides)? })
    }

    /// Its part of the storage, if it is contiguous.
    fn bytes(&self) -> Option<std::ops::Range<u64>> {
        let dense = |count: u64, (&size, &stride): (&u64, &u64)| {
            count.checked_mul(size).filter(|_| size == 1 || stride == count)
        };
        let count = self.shape.iter().zip(&self.strides).rev().try_fold(1, dense)?;
        let width = self.dtype.bitsize() as u64 / 8;
        Some(self.offset.checked_mul(width)?..self.offset.checked_add(count)?.checked_mul(width)?)
    }
}

type NamedArguments = Vec<(Rc<str>, Rc<[Object]>)>;

/// The part of pickle's protocol 2 that a state dict uses.
#[derive(Default)]
struct Machine {
    stack: Vec<Object>,
    marks: Vec<usize>,
    memo: HashMap<u64, Object>,
    tensors: NamedArguments,
}

fn number(input: &mut &[u8], bytes: usize) -> Option<u64> {
    Some(input.split_off(..bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn line<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    str::from_utf8(&input.split_off(..=end)?[..end]).ok()
}

impl Machine {
    fn run(mut self, mut pickle: &[u8]) -> Option<NamedArguments> {
        loop {
            match *pickle.split_off_first()? {
                b'.' => return Some(self.tensors),
                opcode => self.step(opcode, &mut pickle)?,
            }
        }
    }

    fn step(&mut self, opcode: u8, input: &mut &[u8]) -> Option<()> {
        let width = if b"Kqh\x80".contains(&opcode) { 1 } else { 4 };
        let made = match opcode {
            0x80 => return number(input, width).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'q' | b'r' => {
                self.memo.insert(number(input, width)?, self.stack.last()?.clone());
                return Some(());
            }
            b's' | b'u' => return self.set_items(opcode),
            // A storage's id stands for the storage, and an object's state says nothing of its tensors.
            b'Q' => return Some(()),
            b'b' => return self.stack.pop().map(drop),
            b'h' | b'j' => self.memo.get(&number(input, width)?)?.clone(),
            b'K' | b'J' => Object::Number(number(input, width)?),
            b'M' => Object::Number(number(input, 2)?),
            0x8a => number(input, 1).and_then(|bytes| number(input, bytes as usize)).map(Object::Number)?,
            b'X' => {
                let length = number(input, width)? as usize;
                Object::Text(str::from_utf8(input.split_off(..length)?).ok()?.into())
            }
            b'c' => line(input).and_then(|_module| line(input)).map(|name| Object::Text(name.into()))?,
            b'}' | b'N' | 0x88 | 0x89 => Object::Other,
            b')' => self.tuple(self.stack.len())?,
            0x85..=0x87 => self.tuple(self.stack.len().checked_sub(usize::from(opcode - 0x84))?)?,
            b't' => self.marks.pop().and_then(|mark| self.tuple(mark))?,
            b'R' => match (self.stack.pop()?, self.stack.pop()?) {
                (Object::Tuple(arguments, depth), Object::Text(name)) => match &*name {
                    "_rebuild_tensor_v2" => Object::Tensor(arguments, depth),
                    "_rebuild_parameter" => arguments.first()?.clone(),
                    _ => Object::Other,
                },
                _ => return None,
            },
            _ => return None,
        };
        self.stack.push(made);
        Some(())
    }

    fn take(&mut self, start: usize) -> Option<Vec<Object>> {
        (start <= self.stack.len()).then(|| self.stack.split_off(start))
    }

    fn tuple(&mut self, start: usize) -> Option<Object> {
        let items = self.take(start)?;
        let depths = items
            .iter()
            .map(|item| if let Object::Tuple(_, depth) | Object::Tensor(_, depth) = item { *depth } else { 0 });
        let depth = 1 + depths.max().unwrap_or(0);
        (depth <= DEEPEST_TUPLE).then(|| Object::Tuple(items.into(), depth))
    }

    fn set_items(&mut self, opcode: u8) -> Option<()> {
        let start = if opcode == b's' { self.stack.len().checked_sub(2)? } else { self.marks.pop()? };
        for pair in self.take(start)?.chunks(2) {
            if let [Object::Text(name), Object::Tensor(arguments, _)] = pair {
                self.tensors.push((name.clone(), arguments.clone()));
            }
        }
        Some(())
    }
}
