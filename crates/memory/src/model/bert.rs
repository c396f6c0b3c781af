//! The model's encoder, on candle. Its own BERT comes in a crate with a hundred other models.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{
    Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear, ops::softmax_last_dim,
};
use sensor_model::memory::WIDTH;

const INNER_WIDTH: usize = 1536;
const HEADS: usize = 12;
const BLOCKS: usize = 6;
const VOCABULARY: usize = 30_522;
const POSITIONS: usize = 512;
const EPSILON: f64 = 1e-12;

pub struct Bert {
    words: Embedding,
    /// With the first segment's embedding added, since there is no other.
    positions: Tensor,
    norm: LayerNorm,
    blocks: Vec<Block>,
}

struct Block {
    query: Linear,
    key: Linear,
    value: Linear,
    attended: Output,
    widen: Linear,
    narrowed: Output,
}

/// A projection that is added to the block's input.
struct Output(Linear, LayerNorm);

impl Output {
    fn load(width: usize, weights: &VarBuilder) -> Result<Self> {
        Ok(Self(
            linear(width, WIDTH, weights.pp("dense"))?,
            layer_norm(WIDTH, EPSILON, weights.pp("LayerNorm"))?,
        ))
    }

    fn apply(&self, hidden: &Tensor, input: &Tensor) -> Result<Tensor> {
        self.1.forward(&(self.0.forward(hidden)? + input)?)
    }
}

impl Block {
    fn load(weights: &VarBuilder) -> Result<Self> {
        let attention = |name| linear(WIDTH, WIDTH, weights.pp("attention.self").pp(name));
        Ok(Self {
            query: attention("query")?,
            key: attention("key")?,
            value: attention("value")?,
            attended: Output::load(WIDTH, &weights.pp("attention.output"))?,
            widen: linear(WIDTH, INNER_WIDTH, weights.pp("intermediate.dense"))?,
            narrowed: Output::load(INNER_WIDTH, &weights.pp("output"))?,
        })
    }

    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let by_head = |part: &Linear| {
            part.forward(input)?.reshape(((), HEADS, WIDTH / HEADS))?.transpose(0, 1)?.contiguous()
        };
        let scores = by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)?;
        let shares = softmax_last_dim(&(scores / ((WIDTH / HEADS) as f64).sqrt())?)?;
        let mixed = shares.matmul(&by_head(&self.value)?)?.transpose(0, 1)?.reshape(((), WIDTH))?;
        let attended = self.attended.apply(&mixed, input)?;
        self.narrowed.apply(&self.widen.forward(&attended)?.gelu_erf()?, &attended)
    }
}

impl Bert {
    pub fn load(safetensors: &[u8]) -> Result<Self> {
        let weights = VarBuilder::from_slice_safetensors(safetensors, DType::F32, &Device::Cpu)?;
        let table = |name, rows| embedding(rows, WIDTH, weights.pp("embeddings").pp(name));
        let segment = table("token_type_embeddings", 2)?.embeddings().get(0)?;
        let blocks = (0..BLOCKS).map(|number| Block::load(&weights.pp("encoder.layer").pp(number)));
        Ok(Self {
            words: table("word_embeddings", VOCABULARY)?,
            positions: table("position_embeddings", POSITIONS)?
                .embeddings()
                .broadcast_add(&segment)?,
            norm: layer_norm(WIDTH, EPSILON, weights.pp("embeddings.LayerNorm"))?,
            blocks: blocks.collect::<Result<_>>()?,
        })
    }

    /// The mean over the tokens, with a length of one.
    pub fn mean(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let words = self.words.forward(&Tensor::new(tokens, &Device::Cpu)?)?;
        let first = self.norm.forward(&(words + self.positions.narrow(0, 0, tokens.len())?)?)?;
        let mean =
            self.blocks.iter().try_fold(first, |state, block| block.apply(&state))?.mean(0)?;
        mean.broadcast_div(&mean.sqr()?.sum_keepdim(D::Minus1)?.sqrt()?)?.to_vec1()
    }
}
