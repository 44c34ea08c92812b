<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>ASL Train</title>
  <description>Build a reference from a cohort's normal ASL scans, against which later scans are scored.</description>
  <version>0.3.0</version>
  <license>MIT</license>
  <contributor>The SpinScout contributors</contributor>
  <parameters>
    <label>Input</label>
    <description>The job's input, as nodes or paths.</description>
    <string>
      <name>scans</name>
      <longflag>scans</longflag>
      <description>BIDS data sets, directories or NIfTI files, separated by |.</description>
      <label>Scans</label>
    </string>
  </parameters>
  <parameters>
    <label>Output</label>
    <description>The job's output, as nodes or paths.</description>
    <file fileExtensions=".safetensors">
      <name>output</name>
      <longflag>output</longflag>
      <description>The file to write.</description>
      <label>Reference</label>
      <channel>output</channel>
    </file>
  </parameters>
  <parameters>
    <label>Detection</label>
    <description>Detection settings.</description>
    <string-enumeration>
      <name>network</name>
      <longflag>network</longflag>
      <description>Add the VAE-GAN to the metrics, if there are enough scans.</description>
      <label>Network</label>
      <default>true</default>
      <element>true</element>
      <element>false</element>
    </string-enumeration>
    <string>
      <name>epochs</name>
      <longflag>epochs</longflag>
      <description>Training epochs of the VAE-GAN, instead of its default.</description>
      <label>Epochs</label>
    </string>
    <string-enumeration>
      <name>preset</name>
      <longflag>preset</longflag>
      <description>`paper` is the VAE-GAN as published.</description>
      <label>Preset</label>
      <default>default</default>
      <element>default</element>
      <element>paper</element>
    </string-enumeration>
    <file>
      <name>labels</name>
      <longflag>labels</longflag>
      <description>Table with the columns scan and outlier.</description>
      <label>Labels</label>
      <channel>input</channel>
    </file>
  </parameters>
  <parameters advanced="true">
    <label>Computing</label>
    <description>Computing settings.</description>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <description>Compute device; auto selects CUDA if it is usable.</description>
      <label>Device</label>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
      <element>mps</element>
    </string-enumeration>
    <string>
      <name>seed</name>
      <longflag>seed</longflag>
      <description>Random seed; results are reproducible on the same machine.</description>
      <label>Seed</label>
      <default>0</default>
    </string>
    <string>
      <name>jobs</name>
      <longflag>jobs</longflag>
      <description>Number of worker processes. Default: one per core.</description>
      <label>Jobs</label>
    </string>
    <string>
      <name>scheduler</name>
      <longflag>scheduler</longflag>
      <description>Dask scheduler to run on, instead of --jobs.</description>
      <label>Scheduler</label>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Reading</label>
    <description>Reading settings.</description>
    <file>
      <name>context</name>
      <longflag>context</longflag>
      <description>aslcontext table for the scans that have none.</description>
      <label>Context</label>
      <channel>input</channel>
    </file>
  </parameters>
</executable>
