//! Stand-ins for a GPU. They compute with the twins, so the runner takes its GPU path on a CPU.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use forage_model::Result;
use forage_model::ops::{Argument, Backend, Graphs, Launch, Operation};
use forage_model::shim::{Call, Trace};

thread_local! {
    static LAUNCHES: RefCell<Vec<Launch>> = RefCell::default();
    /// The graphs that [`StrictTwins`] has captured on this thread, and the steps that it has replayed.
    pub static CAPTURES: Cell<usize> = Cell::default();
    pub static REPLAYS: Cell<usize> = Cell::default();
}

/// Its graphs simply do the padded step's work each time.
#[derive(Debug)]
pub struct Twins;

struct Rerun;

impl Backend for Twins {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        operation.run_twin();
        Ok(())
    }

    fn new_graphs(&self) -> Box<dyn Graphs> {
        Box::new(Rerun)
    }
}

impl Graphs for Rerun {
    fn run(&mut self, _: usize, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }
}

/// Its graphs also do the work each time, and fail if a real graph would not have done the same.
#[derive(Debug)]
pub struct StrictTwins;

#[derive(Default)]
struct StrictGraphs {
    /// For each batch size, what a capture would have fixed.
    captured: HashMap<usize, Vec<String>>,
}

impl Backend for StrictTwins {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        let launches = operation.launches()?;
        LAUNCHES.with_borrow_mut(|all| all.extend(launches));
        Twins.run(operation)
    }

    fn new_graphs(&self) -> Box<dyn Graphs> {
        Box::<StrictGraphs>::default()
    }
}

impl Graphs for StrictGraphs {
    fn run(&mut self, batch_size: usize, work: &mut dyn FnMut()) -> Result<()> {
        LAUNCHES.take();
        let trace = Trace::of(work);
        let steps = what_a_graph_fixes(&trace, &LAUNCHES.take());
        match self.captured.get(&batch_size) {
            Some(captured) => {
                let difference = captured.iter().zip(&steps).find(|(captured, now)| captured != now);
                assert!(difference.is_none() && captured.len() == steps.len(), "a replay would differ: {difference:?}");
                REPLAYS.set(REPLAYS.get() + 1);
            }
            None => {
                self.captured.insert(batch_size, steps);
                CAPTURES.set(CAPTURES.get() + 1);
            }
        }
        Ok(())
    }
}

/// The libtorch calls that a GPU would make: those of the work itself, and those of LoRA, whose twin runs there too.
fn calls_on_a_gpu(trace: &Trace) -> Vec<&Call> {
    let mut calls = Vec::new();
    for nested in trace.calls.split_inclusive(|call| call.depth == 0) {
        let outermost = &nested[nested.len() - 1];
        if outermost.name == "forage::add_lora" {
            calls.extend(nested.iter().filter(|call| call.depth == 1));
        } else if !outermost.name.starts_with("forage::") {
            assert!(!nested.iter().any(|call| call.waits), "{} cannot be captured", outermost.name);
        }
        assert!(!["forage::upload", "forage::download"].contains(&outermost.name.as_str()));
        calls.push(outermost);
    }
    calls
}

/// Every call and launch, with its numbers and with the addresses of the tensors that the work did not create itself.
fn what_a_graph_fixes(trace: &Trace, launches: &[Launch]) -> Vec<String> {
    let mut created: HashSet<u64> = HashSet::new();
    for call in &trace.calls {
        let is_new = |storage: &u64| call.inputs.iter().all(|input| input.storage != *storage);
        created.extend(call.outputs.iter().map(|output| output.storage).filter(is_new));
    }
    let place = |address: u64| if created.contains(&address) { "new".to_owned() } else { format!("{address:x}") };

    let mut steps = Vec::new();
    for call in calls_on_a_gpu(trace) {
        let inputs = call.inputs.iter().map(|input| {
            // A tensor with no axes is a number that libtorch has wrapped.
            if input.shape.is_empty() {
                "number".to_owned()
            } else {
                format!("{}+{} {:?}", place(input.storage), input.offset, input.shape)
            }
        });
        steps.push(format!("{} {:?}", call.name, inputs.collect::<Vec<_>>()));
    }
    for launch in launches {
        for (name, argument) in &launch.arguments {
            let value = match argument {
                Argument::Tensor(tensor) => place(tensor.data_ptr().addr() as u64),
                Argument::Int(value) => value.to_string(),
                Argument::Float(value) => value.to_string(),
            };
            steps.push(format!("{} {:?} {name} = {value}", launch.kernel, launch.grid));
        }
    }
    steps
}
