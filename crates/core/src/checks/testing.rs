//! A made-up node with four GPUs, for the tests of the checks.

use wire::step::StepId;

use crate::model::{
    devices::{Access, Card, DeviceFile, Devices, GpuId},
    fact::Fact,
    facts::{Allocation, Facts, Task},
    mask,
    setup::{Entry, Gres, Setup},
};

#[derive(Clone)]
pub struct Node {
    facts: Facts,
    /// The minors in gres.conf.
    listed: Vec<u32>,
}

impl Node {
    /// A step that was given the GPUs with these minors, which are also their places in gres.conf.
    pub fn confined(given: &[u32]) -> Self {
        let file = |path: String, minor| DeviceFile {
            path,
            minor,
            access: Access::Reachable,
        };
        let card = |minor: u32| Card {
            address: format!("0000:{minor}0:00.0"),
            minor: GpuId::from_minor(minor),
            uuid: Some(format!("GPU-{minor}abc")),
            model: Some("A100".into()),
            ..Card::default()
        };
        let allocation = match given {
            [] => Allocation::None,
            _ => Allocation::Gpus {
                task: given.into(),
                step: given.into(),
                step_count: given.len(),
            },
        };
        let task = Task {
            step: StepId::Srun(0),
            tasks: 1,
            first_on_node: true,
            allocation,
            ..Task::default()
        };
        let facts = Facts {
            task: Some(Task {
                before_task_prolog: true,
                ..task
            }),
            devices: Devices {
                gpus: (0..4)
                    .map(|minor| {
                        file(
                            format!("/dev/nvidia{minor}"),
                            Some(GpuId::from_minor(minor)),
                        )
                    })
                    .collect(),
                control: file("/dev/nvidiactl".into(), None),
                uvm: file("/dev/nvidia-uvm".into(), None),
                addresses: (0..4).map(|minor| card(minor).address).collect(),
                ..Devices::default()
            },
            cards: Fact::Known((0..4).map(card).collect()),
            setup: Fact::Known(Setup {
                confined: true,
                gres: Gres {
                    ordered: true,
                    sets_mask: true,
                    ..Gres::default()
                },
                ..Setup::default()
            }),
            ..Facts::default()
        };
        let denied: Vec<u32> = (0..4).filter(|minor| !given.contains(minor)).collect();
        Self {
            facts,
            listed: (0..4).collect(),
        }
        .access(&denied, Access::DeniedByCgroup)
    }

    pub fn unconfined(given: &[u32]) -> Self {
        Self::confined(given)
            .access(&[0, 1, 2, 3], Access::Reachable)
            .setup(|setup| setup.confined = false)
    }

    pub fn change(mut self, change: impl FnOnce(&mut Facts)) -> Self {
        change(&mut self.facts);
        self
    }

    pub fn setup(self, change: impl FnOnce(&mut Setup)) -> Self {
        self.change(|facts| change(facts.setup.known_mut().unwrap()))
    }

    pub fn task(self, change: impl FnOnce(&mut Task)) -> Self {
        self.change(|facts| change(facts.task.as_mut().unwrap()))
    }

    pub fn card(self, position: usize, change: impl FnOnce(&mut Card)) -> Self {
        self.change(|facts| change(&mut facts.cards.known_mut().unwrap()[position]))
    }

    pub fn access(self, minors: &[u32], access: Access) -> Self {
        self.change(|facts| {
            minors
                .iter()
                .for_each(|minor| facts.devices.gpus[*minor as usize].access = access)
        })
    }

    /// Slurm's numbers for the task and for its step.
    pub fn numbered(self, task: &[u32], step: &[u32]) -> Self {
        self.task(|facts| {
            facts.allocation = Allocation::Gpus {
                task: task.into(),
                step: step.into(),
                step_count: step.len(),
            }
        })
    }

    pub fn listing(self, minors: &[u32]) -> Self {
        Self {
            listed: minors.into(),
            ..self
        }
    }

    pub fn autodetected(self) -> Self {
        self.listing(&[]).setup(|setup| {
            (setup.gres.ordered, setup.gres.autodetect) = (false, Some("nvml".into()))
        })
    }

    pub fn with_task_prolog(self) -> Self {
        self.setup(|setup| setup.task_prolog = true)
    }

    pub fn variable(self, name: &str, value: &str) -> Self {
        self.change(|facts| drop(facts.variables.insert(name.into(), value.into())))
    }

    pub fn mask(self, value: &str) -> Self {
        self.variable(mask::VARIABLE, value)
    }

    pub fn facts(self) -> Facts {
        let Self { mut facts, listed } = self;
        if let Fact::Known(setup) = &mut facts.setup {
            setup.gres.entries = listed
                .iter()
                .map(|minor| Entry(vec![facts.devices.gpus[*minor as usize].clone()]))
                .collect();
        }
        facts
            .devices
            .gpus
            .retain(|gpu| gpu.access != Access::Missing);
        facts
    }

    /// Each finding as its code, followed by the mask that would repair it.
    pub fn found(self) -> Vec<String> {
        let show = |finding: crate::model::finding::Finding| match finding
            .edits
            .iter()
            .find(|(name, _)| *name == mask::VARIABLE)
        {
            Some((_, value)) => format!(
                "{} -> {}",
                finding.code,
                value.as_deref().unwrap_or("unset")
            ),
            None => finding.code.to_string(),
        };
        super::run(&self.facts()).into_iter().map(show).collect()
    }
}
