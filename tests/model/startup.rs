//! The check that a role makes of a GPU when it starts, on stand-ins for GPUs that are faulty in different ways.

use forage_core::recipe::{Dtype, GpuKernels};
use forage_model::decoder::Decoder;
use forage_model::gpu::{Catalog, Workload, admit, check_kernels, choose_placement};
use forage_model::hub::ModelFolder;
use forage_model::ops::{Backend, Graphs, Operation};
use forage_model::placement::Placement;
use forage_model::{ModelError, Result};
use serde_json::json;

use super::backends::{StrictTwins, Twins};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The last value of its first output is wrong.
    WrongValue(&'static str),
    WritesNothing(&'static str),
    DoesNotLoad(&'static str),
    /// A replay leaves the results of the capture.
    StaleGraph,
}

impl Backend for Fault {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        let launches = operation.launches()?;
        let launches_kernel = |name: &str| launches.iter().any(|launch| launch.kernel == name);
        for launch in &launches {
            Catalog::for_capability(90)?.encode(launch)?;
        }
        match *self {
            Self::DoesNotLoad(name) if launches_kernel(name) => {
                return Err(ModelError::Refused(format!("the kernel {name} did not load")));
            }
            Self::WritesNothing(name) if launches_kernel(name) => {}
            Self::WrongValue(name) if launches_kernel(name) => {
                operation.run_twin();
                let _ = operation.outputs()[0].tensor.view(-1).get(-1).fill_(77);
            }
            _ => operation.run_twin(),
        }
        Ok(())
    }

    fn new_graphs(&self) -> Box<dyn Graphs> {
        match self {
            Self::StaleGraph => Box::new(CapturesOnly { has_captured: false }),
            _ => Twins.new_graphs(),
        }
    }
}

struct CapturesOnly {
    has_captured: bool,
}

impl Graphs for CapturesOnly {
    fn run(&mut self, _: usize, work: &mut dyn FnMut()) -> Result<()> {
        if !self.has_captured {
            work();
        }
        self.has_captured = true;
        Ok(())
    }
}

fn decoder(head_dim: usize, gpu_kernels: GpuKernels) -> Decoder {
    let folder = random_model(json!({
        "model_type": "qwen3", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4,
        "num_key_value_heads": 2, "head_dim": head_dim,
    }));
    let placement = Placement::new("cpu", Dtype::Bf16).unwrap().with_gpu_kernels(gpu_kernels);
    Decoder::load(&ModelFolder::local(folder.path()), placement).unwrap()
}

fn start(model: &Decoder, fault: Fault, workload: Workload, gpu_kernels: GpuKernels) -> Result<Placement> {
    let mut decoder = model.share();
    decoder.placement = decoder.placement.with_gpu_kernels(gpu_kernels);
    admit(&decoder, Ok(Box::leak(Box::new(fault))), workload)
}

#[test]
fn a_sound_gpu_gets_kernels_and_graphs_and_its_model_is_left_untouched() {
    let decoder = decoder(64, GpuKernels::On);
    for workload in [Workload::Generation, Workload::Training] {
        let placement = admit(&decoder, Ok(&StrictTwins), workload).unwrap();
        assert!(placement.has_backend() && placement.uses_graphs());
    }
    let mut leaves = decoder.units().flat_map(|unit| unit.leaves);
    assert!(leaves.all(|leaf| !leaf.requires_grad() && !leaf.grad().defined()));
}

#[test]
fn each_faulty_kernel_is_named_and_libtorch_takes_over() {
    let model = decoder(64, GpuKernels::Auto);
    let generation = [
        "norm",
        "add_norm",
        "rotate_and_store_64",
        "attend_prefill_64",
        "attend_decode_64",
        "gate_silu",
        "keep_nucleus",
        "draw",
    ];
    let training =
        ["norm", "norm_backward", "norm_weight_backward", "gate_silu", "gate_backward_silu", "score", "score_backward"];
    for (workload, kernels) in [(Workload::Generation, &generation[..]), (Workload::Training, &training[..])] {
        for &kernel in kernels {
            for fault in [Fault::WrongValue(kernel), Fault::WritesNothing(kernel), Fault::DoesNotLoad(kernel)] {
                assert!(!start(&model, fault, workload, GpuKernels::Auto).unwrap().has_backend(), "{fault:?}");
                let error = start(&model, fault, workload, GpuKernels::On).unwrap_err().to_string();
                assert!(error.contains(kernel) && error.contains("model.gpu_kernels"), "{fault:?}: {error}");
                assert!(error.matches("the kernel ").count() <= 3, "only the faulty one is blamed: {error}");
            }
        }
    }
}

#[test]
fn a_faulty_graph_costs_only_the_graphs() {
    let model = decoder(64, GpuKernels::Auto);
    let placement = start(&model, Fault::StaleGraph, Workload::Generation, GpuKernels::Auto).unwrap();
    assert!(placement.has_backend() && !placement.uses_graphs());
    let error = start(&model, Fault::StaleGraph, Workload::Generation, GpuKernels::On).unwrap_err().to_string();
    assert!(error.contains("the replay of a CUDA graph"), "{error}");
}

#[test]
fn a_head_size_with_no_kernel_and_a_gpu_that_does_not_open_fall_back() {
    let error = admit(&decoder(80, GpuKernels::On), Ok(&Fault::StaleGraph), Workload::Generation).unwrap_err();
    assert!(error.to_string().contains("there is no kernel rotate_and_store_80"), "{error}");

    let unopened = || Err(ModelError::Refused("no driver".into()));
    assert!(!admit(&decoder(64, GpuKernels::Auto), unopened(), Workload::Training).unwrap().has_backend());
    let error = admit(&decoder(64, GpuKernels::On), unopened(), Workload::Training).unwrap_err();
    assert!(error.to_string().contains("no driver"), "{error}");
}

#[test]
fn a_cpu_has_nothing_to_check() {
    let decoder = decoder(64, GpuKernels::On);
    assert!(!choose_placement(&decoder, Workload::Generation).unwrap().has_backend());
    assert!(check_kernels(&decoder).unwrap().is_empty());
}
