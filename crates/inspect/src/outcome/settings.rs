//! What a failed job asked of srun and of its MPI, and what the node has of that.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use host::{deadline, slurm::Files};
use preflight_core::{
    failure::{
        quote::Quote,
        settings::{Origin, SrunLine, Transport, compiler_in},
        symptom::Symptom,
    },
    model::{environment::Environment, mpi::Pmi},
};
use wire::step::Step;

use super::evidence::Case;
use crate::{mpi::plugins, srun::Srun};

/// The providers of libfabric that need a device in /dev/infiniband.
const RDMA_PROVIDERS: [&str; 4] = ["verbs", "mlx", "efa", "psm2"];
/// Words of Open MPI's error, and the framework whose setting is at fault.
const FRAMEWORKS: [(&str, &str); 8] = [
    ("Framework: btl", "btl"),
    ("Framework: pml", "pml"),
    ("Framework: mtl", "mtl"),
    ("Framework: osc", "osc"),
    ("Framework: coll", "coll"),
    ("Framework: plm", "plm"),
    ("mca_bml_base_open", "btl"),
    ("mca_pml_base_open", "pml"),
];

pub fn slurm_variables(environment: &Environment) -> BTreeMap<String, String> {
    let pairs = environment.pairs();
    pairs
        .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
        .filter(|(name, _)| name.starts_with("SLURM"))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

impl Case<'_> {
    pub(super) fn sruns(&self) -> Vec<SrunLine> {
        if !self.words.has(Symptom::StepRefused) {
            return Vec::new();
        }
        let mut lines = Vec::new();
        for (words, environment) in &self.script.sruns {
            if let Some(srun) = Srun::parse(words, environment) {
                lines.push(SrunLine {
                    options: srun.options(),
                    variables: slurm_variables(environment),
                });
            }
        }
        lines
    }

    pub(super) fn mpi_types(&self, step: &Step) -> Option<Vec<Pmi>> {
        self.words.find(Symptom::MpiPlugin)?;
        let srun = step.slurm_bin.as_ref()?.join("srun");
        let slurm_conf = step.slurm_conf.clone();
        let of_srun = self.script.at_last_srun.as_ref();
        let environment = of_srun.unwrap_or(&self.task.environment).clone();
        let read = move || {
            Ok(plugins::installed(
                &Files::read(&slurm_conf)?,
                &srun,
                &environment,
            ))
        };
        deadline::until(self.end, "reading Slurm's plugins", read).ok()?
    }

    pub(super) fn transport(&self) -> Option<Transport> {
        if let Some(hit) = self.words.find(Symptom::Component) {
            let (_, framework) = FRAMEWORKS
                .into_iter()
                .find(|(words, _)| hit.line.contains(words))?;
            return Some(Transport::Component {
                origin: self.origin_of_choice(framework)?,
                framework: framework.to_owned(),
            });
        }
        self.words.find(Symptom::Fabric)?;
        self.missing_provider()
            .or_else(|| self.missing_ucx_devices())
    }

    /// As the script's last program or srun has it.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let of_program = self.script.programs.last().map(|last| &last.environment);
        let last = match &self.script.at_last_srun {
            Some(of_srun) if !self.script.has_program_after_srun => Some(of_srun),
            _ => of_program,
        };
        last.unwrap_or(&self.task.environment).text(name)
    }

    fn origin_of_choice(&self, framework: &str) -> Option<Origin> {
        // A list that starts with a caret names the components to leave out.
        let chooses = |list: &String| !list.is_empty() && !list.starts_with('^');
        let words = self.script.programs.last().map_or(&[][..], |it| &it.words);
        let on_line = words
            .windows(3)
            .find(|it| (it[0] == "--mca" || it[0] == "-mca") && it[1] == framework)
            .map(|it| it[2].to_string_lossy().into_owned());
        if let Some(list) = on_line {
            return chooses(&list).then(|| Origin::CommandLine(Quote::new(list)));
        }
        match self
            .variable(&format!("OMPI_MCA_{framework}"))
            .filter(chooses)
        {
            Some(list) => Some(Origin::Variable(Quote::new(list))),
            None if self.words.has(Symptom::RequestedComponent) => Some(Origin::Unseen),
            None => None,
        }
    }

    fn missing_provider(&self) -> Option<Transport> {
        let (variable, value) = ["I_MPI_OFI_PROVIDER", "FI_PROVIDER"]
            .into_iter()
            .find_map(|name| Some((name, self.variable(name)?)))?;
        // As in `verbs;ofi_rxm`.
        let needs_rdma = |name: &str| RDMA_PROVIDERS.iter().any(|it| name.starts_with(it));
        (value.split(',').all(needs_rdma) && !Path::new("/dev/infiniband").exists()).then(|| {
            Transport::Provider {
                variable: variable.to_owned(),
                value: Quote::new(value),
            }
        })
    }

    fn missing_ucx_devices(&self) -> Option<Transport> {
        let value = self.variable("UCX_NET_DEVICES")?;
        let may_exist = |device: &str| {
            let name = device.split(':').next().unwrap_or_default();
            let is_in = |class: &str| Path::new("/sys/class").join(class).join(name).exists();
            name == "all" || name.contains(['^', '/', '*']) || is_in("net") || is_in("infiniband")
        };
        (!value.split(',').any(may_exist)).then(|| Transport::UcxDevices {
            value: Quote::new(value),
        })
    }

    pub(super) fn lacks_toolkit(&self) -> bool {
        let Some(hit) = self.words.find(Symptom::NoToolkit) else {
            return false;
        };
        let compiler = compiler_in(&hit.line);
        // What a module brings cannot be told.
        let loads_one = |line: &str| {
            (line.contains("module ") || line.starts_with("ml "))
                && line.to_lowercase().contains("cuda")
        };
        if self.script.text.lines().any(loads_one) {
            return false;
        }
        let homes = ["CUDA_HOME", "CUDA_PATH"].map(|name| self.variable(name));
        let homes = homes
            .into_iter()
            .flatten()
            .chain(["/usr/local/cuda".to_owned()]);
        let mut folders: Vec<PathBuf> = homes.map(|home| Path::new(&home).join("bin")).collect();
        folders.extend(env::split_paths(&self.variable("PATH").unwrap_or_default()));
        let view = self.task.view.clone();
        let search = move || Ok(!folders.iter().any(|it| view.is_file(&it.join(compiler))));
        deadline::until(self.end, "looking for a compiler", search).unwrap_or(false)
    }
}
