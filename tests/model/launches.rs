//! Records every launch that a GPU would be asked for. `make kernels` replays the record with the real kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use forage_core::codec::Token;
use forage_core::recipe::Dtype;
use forage_core::seed::Seed;
use forage_model::Result;
use forage_model::decoder::{Decoder, DecoderConfig};
use forage_model::engine::{Batcher, EngineSettings, Policy, Request, Sampling};
use forage_model::gpu::{Catalog, check_backend};
use forage_model::hub::ModelFolder;
use forage_model::ops::{Argument, Backend, Graphs, Launch, Operation};
use forage_model::placement::Placement;
use forage_model::shim::CUDA_SHIM;
use forage_model::tensors::NamedTensors;
use rand::Rng;
use serde_json::{Value, json};
use tch::{Kind, Tensor};
use tokio::sync::oneshot;

use super::backends::Twins;
use super::engine::request;
use crate::project::run;
use crate::support::*;

/// Notes each operation's launches, the memory that they would see, and what the twin writes in their place.
#[derive(Debug, Default)]
struct Recorder(Mutex<Record>);

#[derive(Debug, Default)]
struct Record {
    operations: Vec<Value>,
    /// The values of every tensor that `operations` names.
    data: Vec<u8>,
    /// The start-up check runs its steps twice, and replaying the same work again would prove nothing more.
    seen: BTreeSet<String>,
    kernels: BTreeSet<String>,
}

impl Record {
    fn snapshot(&mut self, tensor: &Tensor) -> Value {
        let element_type = match tensor.kind() {
            Kind::BFloat16 => "bf16",
            Kind::Float => "fp32",
            Kind::Int => "i32",
            other => panic!("no kernel takes {other:?}"),
        };
        let offset = self.data.len();
        self.data.resize(offset + tensor.numel() * tensor.kind().elt_size_in_bytes(), 0);
        tensor.copy_data_u8(&mut self.data[offset..], tensor.numel());
        json!({"address": tensor.data_ptr().addr(), "type": element_type, "length": tensor.numel(), "offset": offset})
    }
}

/// The launch as CUDA would get it.
fn encode(launch: &Launch) -> Result<Value> {
    let mut recorded = json!({"kernel": launch.kernel});
    for capability in [80, 90] {
        let catalog = Catalog::for_capability(capability)?;
        let encoded = catalog.encode(launch)?;
        let spec = catalog.spec(&launch.kernel)?;
        recorded["grid"] = json!(encoded.grid);
        recorded["parameters"] = json!(encoded.parameters);
        recorded["architectures"][format!("sm_{capability}")] = json!({"entry": spec.entry, "threads": spec.threads});
    }
    Ok(recorded)
}

/// Tells operations apart by their launches' shapes and numbers.
fn fingerprint(launches: &[Launch]) -> String {
    let mut fingerprint = String::new();
    for launch in launches {
        fingerprint += &format!("{} {:?}", launch.kernel, launch.grid);
        for (_, argument) in &launch.arguments {
            fingerprint += &match argument {
                Argument::Tensor(tensor) => format!(" {:?}", tensor.size()),
                Argument::Int(value) => format!(" {value}"),
                Argument::Float(value) => format!(" {value}"),
            };
        }
    }
    fingerprint
}

impl Backend for Recorder {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        let launches = operation.launches()?;
        let mut record = self.0.lock().unwrap();
        if launches.is_empty() || !record.seen.insert(fingerprint(&launches)) {
            operation.run_twin();
            return Ok(());
        }
        let encoded: Vec<Value> = launches.iter().map(encode).collect::<Result<_>>()?;
        let outputs = operation.outputs();

        // An output that no launch is given is recorded too, so that the replay finds it unwritten.
        let mut tensors: BTreeMap<usize, &Tensor> = BTreeMap::new();
        for output in &outputs {
            output.poison();
            tensors.insert(output.tensor.data_ptr().addr(), output.tensor);
        }
        for launch in &launches {
            record.kernels.insert(launch.kernel.clone());
            for (_, argument) in &launch.arguments {
                if let Argument::Tensor(tensor) = argument {
                    tensors.insert(tensor.data_ptr().addr(), tensor);
                }
            }
        }
        let before: Vec<Value> = tensors.values().map(|tensor| record.snapshot(tensor)).collect();

        operation.run_twin();
        let mut expected = Vec::new();
        for output in &outputs {
            expected.push(json!({
                "name": output.name,
                "expected": record.snapshot(output.tensor),
                "row_length": output.tensor.size().last(),
                "tolerance": output.tolerance,
                "least_length": output.least_length,
            }));
        }
        record.operations.push(json!({"launches": encoded, "before": before, "outputs": expected}));
        Ok(())
    }

    fn new_graphs(&self) -> Box<dyn Graphs> {
        Twins.new_graphs()
    }
}

/// A model in bf16 whose every weight, a norm's too, is different, and large enough for attention to be uneven.
fn model(settings: Value) -> Decoder {
    let folder = random_model(json!({}));
    let mut config = json!({"num_hidden_layers": 2, "max_position_embeddings": 512, "rms_norm_eps": 1e-3});
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let config = DecoderConfig::load(&ModelFolder::local(folder.path())).unwrap();

    let mut weights = NamedTensors::new();
    for (name, shape) in config.unit_shapes().concat() {
        let range = match shape[..] {
            [_, inputs] => -3.0 / (inputs as f32).sqrt()..3.0 / (inputs as f32).sqrt(),
            _ => 0.3..1.3,
        };
        let mut rng = Seed::new(1).with(&name).rng();
        let values: Vec<f32> = (0..shape.iter().product()).map(|_: i64| rng.random_range(range.clone())).collect();
        weights.insert(name, Tensor::from_slice(&values).view(&shape[..]));
    }
    Decoder::read(config, &weights, Placement::new("cpu", Dtype::Bf16).unwrap()).unwrap()
}

/// Writes what `work` launches, and returns the kernels' names.
fn record(folder: &Path, name: &str, work: impl FnOnce(&'static dyn Backend)) -> BTreeSet<String> {
    let recorder: &'static Recorder = Box::leak(Box::default());
    work(recorder);
    let record = std::mem::take(&mut *recorder.0.lock().unwrap());
    let lines: String = record.operations.iter().map(|operation| format!("{operation}\n")).collect();
    fs::write(folder.join(format!("{name}.jsonl")), lines).unwrap();
    fs::write(folder.join(format!("{name}.bin")), record.data).unwrap();
    record.kernels
}

/// Enough sequences that each of attention's splits has several blocks of keys to go through.
fn a_large_step_of_the_engine(backend: &'static dyn Backend) {
    let mut decoder = model(json!({
        "model_type": "llama", "num_hidden_layers": 1, "vocab_size": 304, "hidden_size": 64, "intermediate_size": 64,
        "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 64,
    }));
    decoder.placement = decoder.placement.with_backend(backend);
    let mut batcher = Batcher::new(decoder, EngineSettings { kv_slots: 200, batch_tokens: 200, cores: 1 }).unwrap();
    let mut step = |sequences: Vec<Vec<Token>>| {
        let mut answers = Vec::new();
        for tokens in sequences {
            let (reply, answer) = oneshot::channel();
            let request = request(&tokens, &Policy::PRETRAINED, 0, 1);
            batcher.submit(Request { sampling: Sampling::greedy(), ..request }, reply);
            answers.push(answer);
        }
        batcher.step().unwrap()
    };
    let prompt = random_tokens(1, 140);
    assert_eq!(step(vec![prompt.clone()]), 140);
    assert_eq!(step((0..22).map(|next| [&prompt[..], &[next]].concat()).collect()), 22);
}

#[test]
fn every_kernel_is_launched_as_its_catalog_entry_says() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("launches");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();

    // Between them these have odd groups of heads, every head size, and rows and vocabularies of several blocks.
    let families = [
        json!({"model_type": "llama", "vocab_size": 9001, "hidden_size": 192, "intermediate_size": 1040,
               "num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64}),
        json!({"model_type": "qwen2", "vocab_size": 304, "hidden_size": 2064, "intermediate_size": 64,
               "num_attention_heads": 14, "num_key_value_heads": 2, "head_dim": 128}),
        json!({"model_type": "qwen3", "vocab_size": 4096, "hidden_size": 64, "intermediate_size": 64,
               "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128}),
        json!({"model_type": "gemma3_text", "vocab_size": 304, "hidden_size": 64, "intermediate_size": 1040,
               "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 256, "query_pre_attn_scalar": 100,
               "sliding_window": 64, "sliding_window_pattern": 2}),
    ];
    let mut launched = record(&folder, "engine", a_large_step_of_the_engine);
    for settings in families {
        let name = settings["model_type"].as_str().unwrap().to_owned();
        launched.extend(record(&folder, &name, |backend| {
            let findings = check_backend(&model(settings), backend).unwrap();
            assert!(findings.iter().all(|finding| finding.passes()), "{findings:?}");
        }));
    }

    let catalog: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(in_project("model/kernels/ptx/sm_80/catalog.json")).unwrap()).unwrap();
    assert_eq!(launched, catalog.into_keys().collect());
}

#[test]
fn a_launch_that_breaks_a_promise_is_refused() {
    let floats = Tensor::zeros(64, tch::kind::FLOAT_CPU);
    let halves = floats.to_kind(Kind::BFloat16);
    let gate = |gated: Tensor, width: i64, rows: i64| Launch {
        kernel: "gate_silu".into(),
        grid: [rows, 1, 1],
        arguments: vec![
            ("gate_up", Argument::Tensor(halves.shallow_clone())),
            ("gated", Argument::Tensor(gated)),
            ("width", Argument::Int(width)),
        ],
    };
    let catalog = Catalog::for_capability(86).unwrap();
    let encoded = catalog.encode(&gate(halves.shallow_clone(), 32, 1)).unwrap();
    assert_eq!(encoded.parameters[2..], [32, 0, 0]);

    let mut swapped = gate(halves.shallow_clone(), 32, 1);
    swapped.arguments.swap(0, 1);
    for (launch, cause) in [
        (swapped, "given gated where it takes gate_up"),
        (gate(floats, 32, 1), "gated is *fp32, not *bf16"),
        (gate(halves.narrow(0, 1, 32), 32, 1), "not a multiple of 16"),
        (gate(halves.view([8, 8]).tr(), 32, 1), "not contiguous"),
        (gate(halves.shallow_clone(), 24, 1), "width is 24"),
        (gate(halves.shallow_clone(), 1 << 32, 1), "over 32 bits"),
        (gate(halves.shallow_clone(), 32, 0), "grid"),
    ] {
        let refusal = catalog.encode(&launch).err().unwrap().to_string();
        assert!(refusal.contains("gate_silu") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn hopper_alone_gets_its_own_ptx_and_older_cards_get_none() {
    for (capability, target) in [(80, "sm_80"), (89, "sm_80"), (90, "sm_90a"), (100, "sm_80"), (120, "sm_80")] {
        let ptx = Catalog::for_capability(capability).unwrap().ptx("norm").unwrap();
        assert!(ptx.contains(&format!("\n.target {target}\n")), "{capability}");
    }
    let refusal = Catalog::for_capability(75).err().unwrap().to_string();
    assert!(refusal.contains("8.0 or later") && refusal.contains("7.5"), "{refusal}");
}

/// The symbols that a shared library defines or needs, without their versions.
fn symbols(library: &Path, which: &str) -> BTreeSet<String> {
    let listing = run(Command::new("nm").args(["--dynamic", "--format=just-symbols", which]).arg(library)).success();
    listing.stdout.lines().map(|symbol| symbol.split('@').next().unwrap().to_owned()).collect()
}

/// The shim cannot be loaded without a GPU's libraries, but what it would look for in them can be checked.
#[test]
fn libtorch_and_cuda_have_all_that_the_launcher_calls() {
    let shim = tempfile::NamedTempFile::new().unwrap();
    fs::write(shim.path(), CUDA_SHIM).unwrap();
    let mut needed = symbols(shim.path(), "--undefined-only");
    needed.retain(|symbol| ["cuda", "3c10", "2at"].iter().any(|part| symbol.contains(part)));
    assert!(needed.contains("cudaLaunchKernel"));

    let libraries = Path::new(env!("LIBTORCH")).join("lib");
    let runtime = "../../nvidia/cu13/lib/libcudart.so.13";
    for library in ["libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so", runtime] {
        needed = &needed - &symbols(&libraries.join(library), "--defined-only");
    }
    assert_eq!(needed, BTreeSet::new());
}
