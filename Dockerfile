# docker build --target cpu .    or    docker build --target gpu .
FROM python:3.11-slim-bookworm AS cpu-packages
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/parfocal/bin:$PATH
WORKDIR /source
COPY . .
RUN python -m venv /opt/parfocal && pip install ".[train]"

FROM cpu-packages AS gpu-packages
# Both packages provide the module faiss, so only one may be present.
RUN pip uninstall --yes faiss-cpu && pip install "faiss-gpu>=1.15.1"

FROM python:3.11-slim-bookworm AS runtime
RUN useradd --uid 10001 --create-home parfocal && install --directory --owner parfocal /data
ENV PATH=/opt/parfocal/bin:$PATH PARFOCAL_HOME=/data HF_HOME=/data/cache/huggingface NUMBA_CACHE_DIR=/data/cache/numba
USER parfocal
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["parfocal"]
CMD ["serve", "--host", "0.0.0.0"]

FROM runtime AS gpu
COPY --from=gpu-packages /opt/parfocal /opt/parfocal

FROM runtime AS cpu
COPY --from=cpu-packages /opt/parfocal /opt/parfocal
