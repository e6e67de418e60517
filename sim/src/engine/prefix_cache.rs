//! Blocks of KV that outlive their requests, until the room is needed.

use std::collections::{BTreeMap, HashMap};

use crate::trace::BLOCK_TOKENS;

#[derive(Debug, Default)]
pub(super) struct PrefixCache {
    blocks: HashMap<u64, Block>,
    /// The blocks that no request uses, the least recently used first.
    idle: BTreeMap<u64, u64>,
    releases: u64,
}

#[derive(Debug, Default)]
struct Block {
    users: u32,
    /// Its key in `idle`, while it has no user.
    released: u64,
}

impl PrefixCache {
    /// The tokens at the start of a prompt that need no computing.
    pub(super) fn cached_tokens(&self, prefix: &[u64]) -> u64 {
        tokens(prefix.iter().take_while(|id| self.blocks.contains_key(id)))
    }

    /// The tokens of a prompt that take no new room, since a running request holds them.
    pub(super) fn shared_tokens(&self, prefix: &[u64]) -> u64 {
        tokens(prefix.iter().filter(|id| self.blocks.get(id).is_some_and(|block| block.users > 0)))
    }

    /// Returns the tokens that were in use already.
    pub(super) fn hold(&mut self, prefix: &[u64]) -> u64 {
        tokens(prefix.iter().filter(|&&id| {
            let block = self.blocks.entry(id).or_default();
            self.idle.remove(&std::mem::take(&mut block.released));
            block.users += 1;
            block.users > 1
        }))
    }

    /// Returns the tokens that stay in use. A prompt's end is evicted before its start.
    pub(super) fn release(&mut self, prefix: &[u64]) -> u64 {
        tokens(prefix.iter().rev().filter(|&&id| {
            let block = self.blocks.entry(id).or_default();
            block.users -= 1;
            if block.users == 0 {
                self.releases += 1;
                block.released = self.releases;
                self.idle.insert(self.releases, id);
            }
            block.users > 0
        }))
    }

    pub(super) fn shrink_to(&mut self, free_tokens: u64) {
        while self.idle.len() as u64 * BLOCK_TOKENS > free_tokens
            && let Some((_, id)) = self.idle.pop_first()
        {
            self.blocks.remove(&id);
        }
    }
}

fn tokens<'a>(blocks: impl Iterator<Item = &'a u64>) -> u64 {
    blocks.count() as u64 * BLOCK_TOKENS
}
