"""Feed a jitted JAX step from ChunkLoader. Usage: train_jax.py DATA"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import stepform as sf

HORIZON, WIDTH = 16, 7
RECIPE = sf.Recipe(horizon=HORIZON, delta=[True] * 6, edge="mask", per_timestamp=True)


def predict(weights: Array, state: Array) -> Array:
    return (state @ weights).reshape(-1, HORIZON, WIDTH)


@jax.jit
def step(weights: Array, state: Array, actions: Array, is_pad: Array) -> tuple[Array, Array]:
    def loss_of(weights: Array) -> Array:
        errors = jnp.square(predict(weights, state) - actions).mean(axis=-1)
        return errors.mean(where=~is_pad)

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    return weights - 2 * gradient, loss


def main(data: str) -> None:
    episodes = sf.read_episodes(data)
    recipe = RECIPE.fit(episodes)
    device = "cuda" if jax.default_backend() == "gpu" else None
    # Batches of one size, so that the step is compiled once.
    loader = sf.ChunkLoader(recipe.chunker(episodes), 256, drop_last=True, device=device)

    weights = jnp.zeros((WIDTH, HORIZON * WIDTH))
    for epoch in range(3):
        losses = []
        for batch in loader:
            # On a GPU this shares the batch's memory, and JAX's stream waits for the cut.
            given = (jnp.from_dlpack(batch[key]) for key in ("state", "actions", "actions_is_pad"))
            weights, loss = step(weights, *given)
            losses.append(loss)
        print(f"epoch {epoch}: loss {losses[0]:.3f} at first, {np.mean(losses):.3f} on average")

    state = jnp.asarray(episodes.actions[:1])
    commands = recipe.decode_actions(predict(weights, recipe.encode_state(state)), state)
    print(f"commands {list(commands.shape)}, as {type(commands).__name__}")


if __name__ == "__main__":
    main(sys.argv[1])
