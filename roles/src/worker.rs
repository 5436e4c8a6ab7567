//! One of the four roles that work for a coordinator, whether it is embedded or served.

use forage_actor::Peers;
use forage_common::failure::Failure;
use forage_core::job::JobSpec;
use forage_judge_svc::JudgeHost;
use forage_model::decoder::SharedDecoder;
use forage_model::ranks::Ranks;
use forage_retriever_svc::RetrieverHost;
use forage_service::member::Member;
use forage_service::server::Builder;

pub struct Worker {
    pub member: Member,
    pub role: Role,
}

pub enum Role {
    Actor(SharedDecoder, Peers),
    Learner(SharedDecoder, Ranks),
    Retriever(RetrieverHost),
    Judge(JudgeHost),
}

impl Worker {
    pub fn new(member: Member, role: impl FnOnce(Member) -> Role) -> Self {
        Self { role: role(member.clone()), member }
    }

    pub fn add_service(&self, server: Builder) -> Builder {
        match &self.role {
            Role::Retriever(host) => server.with(host.clone().into_server()),
            Role::Judge(host) => server.with(host.clone().into_server()),
            Role::Actor(..) | Role::Learner(..) => server,
        }
    }

    pub async fn preload(&self, spec: &JobSpec) -> Result<(), Failure> {
        match &self.role {
            Role::Actor(decoder, _) => drop(decoder.get(spec).await?),
            Role::Learner(decoder, _) => drop(decoder.get_for_learner(spec).await?),
            Role::Retriever(host) => host.preload(spec).await?,
            Role::Judge(host) => host.preload(spec).await?,
        }
        Ok(())
    }

    pub async fn work(self) -> Result<(), Failure> {
        let Self { member, role } = self;
        let work = async {
            match role {
                Role::Actor(decoder, peers) => forage_actor::run(&member, peers, decoder).await,
                Role::Learner(decoder, ranks) => forage_learner::run(&member, decoder, ranks).await,
                Role::Retriever(_) | Role::Judge(_) => member.draining.cancelled().await,
            }
        };
        member.during(work).await.map_err(|refusal| Failure::input(format!("the coordinator: {}", refusal.message())))
    }
}
